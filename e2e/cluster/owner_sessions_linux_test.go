package cluster

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

func createNamed(t *testing.T, client *clustertest.Client, name string) string {
	t.Helper()
	made, err := client.CreateSession(t.Context(), &api.CreateSessionRequest{Name: name})
	if err != nil {
		t.Fatal(err)
	}
	return made.Session.Id
}

func closeNamed(t *testing.T, client *clustertest.Client, name string) {
	t.Helper()
	if _, err := client.CloseSession(t.Context(), &api.CloseSessionRequest{Session: name}); err != nil {
		t.Fatal(err)
	}
}

func TestSessionsGoWhereThereIsRoom(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{Replicas: 1, Settings: []string{"sessions: 1"}})
	token := c.Token(t, "ada", "agent")
	first := c.Replicas[0].Client(token)
	createNamed(t, first, "here")
	c.Add().Start(t) // no sooner, since it may measure this machine's memory at a better moment
	second := c.Replicas[1].Client(token)
	first.Shell(t, "here", "echo forked > file")

	for name, create := range map[string]func(){
		"named":   func() { createNamed(t, first, "named") },
		"default": func() { first.Shell(t, "", "true") },
		"fork": func() {
			if _, err := first.ForkSession(t.Context(), &api.ForkSessionRequest{Session: "here", Name: "fork"}); err != nil {
				t.Fatal(err)
			}
			if out := first.Shell(t, "fork", "cat file"); out.Stdout != "forked\n" {
				t.Errorf("the fork has %q", out.Stdout)
			}
		},
	} {
		create()
		if here, there := ownerOf(t, c, "here"), ownerOf(t, c, name); here != "replica-0" || there != "replica-1" {
			t.Errorf("the first session is on %q, and %s on %q", here, name, there)
		}
		_, refused := second.CreateSession(t.Context(), new(api.CreateSessionRequest))
		_, unforked := second.ForkSession(t.Context(), &api.ForkSessionRequest{Session: "here"})
		for _, err := range []error{refused, unforked} {
			if connect.CodeOf(err) != connect.CodeResourceExhausted || !strings.Contains(err.Error(), "cluster.sessions") {
				t.Errorf("with no room: %v", err)
			}
		}
		closeNamed(t, first, name)
	}

	t.Run("a call with an id runs once", func(t *testing.T) {
		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				call := shellCall("here", "echo ran >> count; cat count")
				call.Id = "once"
				if out, err := []*clustertest.Client{first, second}[i%2].Call(t.Context(), call); err != nil || out.Stdout != "ran\n" {
					t.Errorf("%q, %v", out.Stdout, err)
				}
			})
		}
		all.Wait()
	})

	t.Run("a burst does not overfill a replica", func(t *testing.T) {
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() { _, _ = second.CreateSession(t.Context(), new(api.CreateSessionRequest)) }) // the count below judges
		}
		all.Wait()
		if list := c.Run(t, "replicas", "list"); len(regexp.MustCompile(`replica-\d +up +127.0.0.1:\d+ +1/1 `).FindAllString(list, -1)) != 2 {
			t.Error(list)
		}
	})

	t.Run("gauges", func(t *testing.T) {
		scraper := c.Replicas[0].Client(c.Token(t, "scaler", "metrics"))
		clustertest.Eventually(t, func() error {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, c.Replicas[0].URL+"/metrics", nil)
			reply, err := scraper.Do(request)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			text, _ := io.ReadAll(reply.Body)
			for _, want := range []string{"mitten_sessions 1\n", "mitten_replica_load 1\n", "mitten_replica_lease 1\n", `mitten_replica_used{resource="sessions"} 1`, `{resource="memory"} 0.`} {
				if !strings.Contains(string(text), want) {
					return fmt.Errorf("/metrics lacks %q", want)
				}
			}
			return nil
		})
	})
}

func TestAForgottenReplicaKeepsItsFilesAndNotItsSessions(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{Replicas: 1})
	token := c.Token(t, "ada", "agent")
	old := c.Replicas[0]
	client := old.Client(token)
	id := createNamed(t, client, "work")
	client.Shell(t, "work", "echo only copy > file")
	workspace := workspaceOn(t, old, client, "work")
	createNamed(t, client, "closing")
	createNamed(t, client, "expiring")
	if out, err := c.Command(t, "replicas", "forget", old.Name).CombinedOutput(); err == nil || !strings.Contains(string(out), "holds the lease") {
		t.Errorf("forgetting a live replica: %v, %s", err, out)
	}
	if _, err := client.RenewSession(t.Context(), &api.RenewSessionRequest{Session: "expiring", Ttl: durationpb.New(2 * time.Second)}); err != nil {
		t.Fatal(err)
	}

	old.Pause()
	next := c.Add()
	next.Start(t)
	other, stranger := next.Client(token), next.Client(c.Token(t, "eve", "agent"))
	endLease(t, c, old)
	if _, err := other.Call(t.Context(), shellCall("work", "true")); connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), old.Name) {
		t.Errorf("while its replica is down: %v", err)
	}
	if _, err := stranger.Call(t.Context(), shellCall(id, "true")); connect.CodeOf(err) != connect.CodeNotFound {
		t.Errorf("another user: %v", err)
	}

	c.Run(t, "replicas", "forget", old.Name)
	closeNamed(t, other, "closing")
	until(t, "the others have gone", func() bool {
		return clustertest.Query(t, c.Database, "SELECT string_agg(name, ' ') FROM sessions") == "work"
	})
	if out := other.Shell(t, "work", "ls; echo newer > file"); out.Stdout != "" || out.Result.Notice == "" {
		t.Errorf("it went back to %q, with the notice %q", out.Stdout, out.Result.Notice)
	}

	old.Resume()
	if out := firstAnswer(t, client, "work", "cat file"); out.Stdout != "newer\n" || ownerOf(t, c, "work") != next.Name {
		t.Errorf("through its old replica it has %q", out.Stdout)
	}
	until(t, "the old replica sets the files aside", func() bool { return !fileExists(workspace) })
	kept, _ := filepath.Glob(workspace + ".kept-*/file")
	if text, err := os.ReadFile(strings.Join(kept, "")); string(text) != "only copy\n" {
		t.Errorf("%v holds %q: %v", kept, text, err)
	}
}

func TestReplicasNeedOnlyTheirOwnStateAndPort(t *testing.T) {
	t.Parallel()
	c := clustertest.New(t, clustertest.Options{})
	if err := os.WriteFile(c.Config, []byte("cluster: {database: '${DATABASE}', objects: '${OBJECTS}'}\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	token, first, second := c.Token(t, "ada", "agent"), c.Add(), c.Add()
	first.Start(t)
	second.Start(t)
	first.Client(token).Shell(t, "", "echo kept > file")
	first.Kill(t)
	first.Start(t)
	if out := firstAnswer(t, second.Client(token), "", "cat file"); out.Stdout != "kept\n" {
		t.Errorf("got %q", out.Stdout)
	}
	if list := c.Run(t, "replicas", "list"); strings.Count(list, "replica-") != 2 {
		t.Error(list)
	}
}

func TestTheOperatorsCommands(t *testing.T) {
	t.Parallel()
	c := clustertest.New(t, clustertest.Options{})
	run := func(env string, args ...string) string {
		cmd := c.Command(t, args...)
		cmd.Env = append(cmd.Env, env)
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	workspace, wrong := t.TempDir(), func(url, secret string) string { return strings.Replace(url, secret, secret+"x", 1) }
	for _, try := range []struct{ got, want string }{
		{run("A=", "doctor"), `(?m)^ok +database .*\nok +objects `},
		{run("DATABASE="+wrong(c.Database, clustertest.DatabasePassword), "doctor"), `(?m)^failed +database `},
		{run("OBJECTS="+wrong(c.Objects, clustertest.ObjectsSecret), "doctor"), `(?m)^failed +objects `},
		{run("A=", "serve", "--workspace", workspace, "--listen", "127.0.0.1:0"), "no sessions in host folders"},
		{run("A=", "replicas", "forget", "nobody"), `there is no replica "nobody"`},
		{run("A=", "call", "--workspace", workspace, "system:shell", "command=echo from call"), "from call"},
		{run("A=", "run", "--workspace", workspace, "--", "echo", "from run"), "from run"},
		{run("A=", "audit"), "(?s)from call.*from run"},
	} {
		if !regexp.MustCompile(try.want).MatchString(try.got) || strings.Contains(try.got, clustertest.DatabasePassword) || strings.Contains(try.got, clustertest.ObjectsSecret) {
			t.Errorf("want %s in:\n%s", try.want, try.got)
		}
	}
	if fileExists(c.Dir + "/home/.local/state/mitten/state.db") {
		t.Error("a command made a database of its own")
	}
}
