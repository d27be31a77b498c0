package cluster

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// The lease outlasts the test, so that a replica which has died still looks alive.
func TestSessionsGetAroundAFault(t *testing.T) {
	t.Parallel()
	c := clustertest.New(t, clustertest.Options{Settings: []string{"sessions: 2"}, Config: "serve: {drain: 10m}"})
	link := clustertest.NewLink(t, c.Objects)
	first, dead, last := c.Add(), c.Add(), c.Add()
	first.Env = []string{"OBJECTS=" + link.URL}
	first.Start(t)
	token := c.Token(t, "ada", "agent")
	client := first.Client(token)
	createNamed(t, client, "one")
	createNamed(t, client, "two")
	client.Shell(t, "one", "echo kept > file")
	last.Start(t)

	t.Run("a close that loses the database deletes nothing", func(t *testing.T) {
		client.Shell(t, "two", "echo kept > file")
		// The token is still checked, and the first write of the close meets a server that is shutting down.
		clustertest.Query(t, c.Database, `CREATE FUNCTION down() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE USING ERRCODE = '57P03'; END $$;
			CREATE TRIGGER down BEFORE UPDATE ON approvals EXECUTE FUNCTION down(); CREATE TRIGGER down BEFORE DELETE ON sessions EXECUTE FUNCTION down()`)
		_, err := client.CloseSession(t.Context(), &api.CloseSessionRequest{Session: "two"})
		clustertest.Query(t, c.Database, `DROP FUNCTION down CASCADE`)
		if out := client.Shell(t, "two", "ls"); connect.CodeOf(err) != connect.CodeUnavailable || out.Stdout != "file\n" {
			t.Errorf("the close gave %v, and left %q", err, out.Stdout)
		}
	})

	t.Run("a full replica passes over one that has died", func(t *testing.T) {
		createNamed(t, last.Client(token), "three")
		dead.Start(t)
		dead.Kill(t)
		// So that it is the emptier whatever this machine's memory and disk hold.
		clustertest.Query(t, c.Database, "UPDATE replicas SET memory = 0, descriptors = 0, disk = 0 WHERE name = '"+dead.Name+"'")
		defer closeNamed(t, client, "three")
		defer closeNamed(t, client, createNamed(t, client, "four"))
		if owner := ownerOf(t, c, "four"); owner != last.Name {
			t.Errorf("its owner is %q", owner)
		}
		if _, err := client.CreateSession(t.Context(), new(api.CreateSessionRequest)); connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), dead.Name) {
			t.Errorf("when only the dead one has room: %v", err)
		}
	})
	clustertest.Query(t, c.Database, "DELETE FROM replicas WHERE name = '"+dead.Name+"'")

	t.Run("a drain waits out an absent object store", func(t *testing.T) {
		link.Cut()
		first.Signal(syscall.SIGTERM)
		until(t, "it has failed three times", func() bool {
			return !first.Running() || strings.Count(first.Log(), "sessions cannot be handed on yet") >= 3
		})
		link.Resume()
		if err := first.Wait(t); err != nil {
			t.Error(err)
		}
	})

	t.Run("a replica that cannot take a session in lets it go", func(t *testing.T) {
		first.Drain(t) // unless it has gone already
		if err := os.WriteFile(last.State+"/arriving", nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := last.Client(token).Call(t.Context(), shellCall("one", "true")); err == nil || !strings.Contains(err.Error(), "cannot fetch") {
			t.Fatalf("with no folder to unpack in: %v", err)
		}
		if owner := ownerOf(t, c, "one"); owner != "" {
			t.Fatalf("it stays with %s", owner)
		}
		if err := os.Remove(last.State + "/arriving"); err != nil {
			t.Fatal(err)
		}
		if out := last.Client(token).Shell(t, "one", "cat file"); out.Stdout != "kept\n" {
			t.Errorf("it has %q", out.Stdout)
		}
	})
}
