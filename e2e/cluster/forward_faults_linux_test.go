package cluster

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// The lease outlasts the test, so that only the channel can notice that an owner has gone.
func TestAnOwnerThatLeavesOrFails(t *testing.T) {
	t.Parallel()
	r := startForwardRig(t, "lease: 5m")
	t.Run("leaves", func(t *testing.T) { r.testDrain(forwardCheck{t}) })
	t.Run("fails", func(t *testing.T) { r.testFailure(forwardCheck{t}) })
}

func (r *forwardRig) testDrain(t forwardCheck) {
	leaving, ada := r.Replicas[2], r.front.Client(r.ada)
	id := r.session(t, leaving, "")
	client := r.connectMCP(t, r.front.URL, id, "2025-11-25")
	client.call(t, "system_shell", map[string]any{"command": "touch canary"})

	// Calls go on throughout, and none may fail or run twice.
	ada.Shell(t, id, "true")
	stop, made := make(chan struct{}), make(chan int)
	go func() {
		calls := 0
		defer func() { made <- calls }()
		for last := false; !last; calls++ {
			select {
			case <-stop:
				last = true
			default:
			}
			if _, err := ada.Call(t.Context(), forwardShell(id, "echo -n x >> runs")); err != nil {
				t.Errorf("call %d: %v", calls, err)
				return
			}
		}
	}()
	leaving.Drain(t)
	close(stop)
	if calls, runs := <-made, len(ada.Shell(t, id, "cat runs").Stdout); runs != calls {
		t.Errorf("%d calls ran %d times", calls, runs)
	}

	// The MCP session goes on, and its client can still be asked.
	t.has(client.call(t, "fs_list_dir", map[string]any{"path": "."}), "canary")
	t.has(client.asked.Load(), "1")
}

func (r *forwardRig) testFailure(t forwardCheck) {
	id, ada := r.session(t, r.owner, ""), r.front.Client(r.ada)
	_, link := r.publish(t, id)
	sandbox := r.makeOn(t, r.owner, func() string {
		made := t.fetch(http.MethodPost, r.owner.URL+"/v2/sandboxes", "", `{"templateID": "base"}`, "X-Api-Key", r.ada)
		return regexp.MustCompile(`"sandboxID":"(\w+)"`).FindStringSubmatch(made)[1]
	})
	socket := r.upgrade(t, link)
	stream, err := ada.StreamCall(t.Context(), &api.StreamCallRequest{Call: forwardShell(id, "echo begun; sleep 1000")})
	t.ok(err)
	defer stream.Close()
	if !stream.Receive() {
		t.Fatal(stream.Err())
	}

	r.owner.Pause()
	_, err = ada.CallTool(t.Context(), forwardShell(id, "true"))
	t.status(err, connect.CodeUnavailable, "replica-0 has stopped answering, and the request may have run")
	for stream.Receive() {
	}
	t.status(stream.Err(), connect.CodeUnavailable, "may have run")
	_, _ = io.Copy(io.Discard, socket) // it ends, one way or another

	r.owner.Kill(t)
	const never = "replica-0 does not answer, and the request did not run"
	_, err = ada.CallTool(t.Context(), clustertest.Request(id, "fs:read_file", map[string]any{"path": "a"}))
	t.status(err, connect.CodeUnavailable, never)
	records, err := ada.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Tool: "fs:read_file"})
	if t.ok(err); len(records.Records) != 1 || !strings.Contains(records.Records[0].Error, never) {
		t.Errorf("the refusal has left the records %v", records)
	}
	for _, path := range []string{"/files/" + id + "/a", "/mcp?session=" + id, "/ports/" + id + "/8000/", link} {
		reply := t.fetch(http.MethodGet, r.front.URL+path, r.ada, "")
		t.has(reply, "503 Service Unavailable")
		t.has(reply, `{"code":"unavailable","message":"the replica `+never)
	}
	t.has(t.fetch(http.MethodDelete, r.front.URL+"/sandboxes/"+sandbox, "", "", "X-Api-Key", r.ada), `{"code":503,"message":"the replica `+never)
	list, err := ada.ListSessions(t.Context(), new(api.ListSessionsRequest))
	t.ok(err)
	for _, one := range list.Sessions {
		if down := r.ownerOf(t.T, one.Id) == r.owner.Name; down != (one.Unavailable != "") {
			t.Errorf("the list has %v", one)
		}
	}
}

func TestASessionIsMadeWhereThereIsRoom(t *testing.T) {
	t.Parallel()
	c, check := clustertest.Start(t, clustertest.Options{Replicas: 2, Settings: []string{"sessions: 1", "lease: 1m"}}), forwardCheck{t}
	ada := c.Replicas[0].Client(c.Token(t, "ada", "agent"))
	for range c.Replicas {
		_, err := ada.CreateSession(t.Context(), new(api.CreateSessionRequest))
		check.ok(err)
	}
	check.has(clustertest.Query(t, c.Database, "SELECT string_agg(owner, ' ' ORDER BY owner) FROM sessions"), "replica-0 replica-1")
	_, err := ada.CreateSession(t.Context(), new(api.CreateSessionRequest))
	check.status(err, connect.CodeResourceExhausted, "cluster.sessions")
}
