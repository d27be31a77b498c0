package cluster

import (
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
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
	r := startForwardRig(t)
	t.Run("leaves", func(t *testing.T) { r.testDrain(forwardCheck{t}) })
	t.Run("fails", func(t *testing.T) { r.testFailure(forwardCheck{t}) })
}

func (r *forwardRig) testDrain(t forwardCheck) {
	leaving, ada := r.Replicas[2], r.front.Client(r.ada)
	id := r.session(t, leaving, "")
	client := r.connectMCP(t, r.front.URL, id, "2025-11-25")
	sandbox, access := r.sandbox(t, leaving)
	host := "49983-" + strings.ToLower(sandbox) + ".localhost"
	t.has(t.fetch(http.MethodPost, r.front.URL+"/files?path=a", "", "canary", "Host", host, "X-Access-Token", access, "Content-Type", "application/octet-stream"), "200 OK")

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
	client.call(t, "process_list", nil)
	t.has(client.asked.Load(), "1")

	// No replica's memory has the signer of this URL any more.
	sum := sha256.Sum256([]byte("a:read::" + access))
	signed := r.front.URL + "/files?signature=" + url.QueryEscape("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
	t.has(t.fetch(http.MethodGet, signed+"&path=b", "", "", "Host", host), "401 Unauthorized")
	t.has(t.fetch(http.MethodGet, signed+"&path=a", "", "", "Host", host), "canary")
}

// sandbox makes one of E2B's on a replica, and returns its session and its access token.
func (r *forwardRig) sandbox(t forwardCheck, on *clustertest.Replica) (id, access string) {
	id = r.makeOn(t, on, func() string {
		made := t.fetch(http.MethodPost, on.URL+"/v2/sandboxes", "", `{"templateID": "base", "timeout": 3600}`, "X-Api-Key", r.ada)
		found := regexp.MustCompile(`"sandboxID":"(\w+)".*"envdAccessToken":"(\w+)"`).FindStringSubmatch(made)
		if found == nil {
			t.Fatal(made)
		}
		access = found[2]
		return found[1]
	})
	return id, access
}

func (r *forwardRig) testFailure(t forwardCheck) {
	id, ada := r.session(t, r.owner, ""), r.front.Client(r.ada)
	_, link := r.publish(t, id)
	sandbox, _ := r.sandbox(t, r.owner)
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
	c, check := clustertest.Start(t, clustertest.Options{Replicas: 2, Settings: []string{"sessions: 1"}}), forwardCheck{t}
	ada := c.Replicas[0].Client(c.Token(t, "ada", "agent"))
	for range c.Replicas {
		_, err := ada.CreateSession(t.Context(), new(api.CreateSessionRequest))
		check.ok(err)
	}
	check.has(clustertest.Query(t, c.Database, "SELECT string_agg(owner, ' ' ORDER BY owner) FROM sessions"), "replica-0 replica-1")
	_, err := ada.CreateSession(t.Context(), new(api.CreateSessionRequest))
	check.status(err, connect.CodeResourceExhausted, "cluster.sessions")
}
