package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

func TestCallsOutlastAnOutageOfTheDatabase(t *testing.T) {
	database, ctx := clustertest.Database(t), t.Context()
	link := clustertest.NewLink(t, database)
	c := clustertest.Start(t, clustertest.Options{
		Replicas: 2, Database: link.URL,
		Config: "serve: {e2b: true}\nrules: [{tool: \"fs:write_file\", action: ask}]\n",
	})
	token := c.Token(t, "ada", "approver")
	near, far := c.Replicas[0].Client(token), c.Replicas[1].Client(token)
	near.Shell(t, "", "true")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	start := func(r *api.CallToolRequest) <-chan error {
		done := make(chan error, 1)
		go func() {
			_, err := near.Call(ctx, r)
			done <- err
		}()
		return done
	}

	// One call waits for a person, who watches from the other replica.
	watch, err := far.WatchApprovals(ctx, new(api.WatchApprovalsRequest))
	check(err)
	asking := clustertest.Request("", "fs:write_file", map[string]any{"path": "approved", "content": "yes"})
	asking.WaitForApproval = true
	asked := start(asking)
	for watch.Receive() && len(watch.Msg().Added) == 0 { //nolint:revive // The condition does the waiting.
	}
	check(watch.Err())
	request := watch.Msg().Added[0].Id
	check(watch.Close())

	// Another runs into the outage, and ends there.
	running := clustertest.Request("", "system:shell", map[string]any{"command": "echo ran >> count; echo started; until [ -e stop ]; do sleep 0.05; done"})
	running.Id = "once"
	stream, err := near.StreamCall(ctx, &api.StreamCallRequest{Call: running})
	check(err)
	for stream.Receive() && stream.Msg().GetStdout() == nil { //nolint:revive // The condition does the waiting.
	}
	check(stream.Err())
	session, err := near.GetSession(ctx, new(api.GetSessionRequest))
	check(err)

	link.Cut()
	check(os.WriteFile(filepath.Join(session.Session.Workspace, "stop"), nil, 0o644))
	for stream.Receive() && stream.Msg().GetResult() == nil { //nolint:revive // The condition does the waiting.
	}
	if !stream.Msg().GetResult().GetOk() {
		t.Fatalf("the running call got %v, %v", stream.Msg(), stream.Err())
	}
	for _, replica := range c.Replicas {
		_, err := replica.Client(token).CallTool(ctx, clustertest.Request("", "system:shell", map[string]any{"command": "echo unrecorded >> count"}))
		if connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "the database is unavailable") {
			t.Errorf("a call got %v", err)
		}
		for _, route := range []string{"POST /mcp", "GET /sandboxes", "GET /metrics", "POST /mitten.v1.MittenService/ListSessions"} {
			method, path, _ := strings.Cut(route, " ")
			r, err := http.NewRequestWithContext(ctx, method, replica.URL+path, strings.NewReader("{}"))
			check(err)
			r.Header = http.Header{"Content-Type": {"application/json"}, "X-Api-Key": {token}}
			reply, err := replica.Client(token).Do(r)
			check(err)
			body, _ := io.ReadAll(reply.Body)
			reply.Body.Close()
			if reply.StatusCode != http.StatusServiceUnavailable || !strings.Contains(string(body), "the database is unavailable") {
				t.Errorf("%s got %s: %s", route, reply.Status, body)
			}
		}
	}
	if out, err := c.Command(t, "approvals").CombinedOutput(); err == nil || !strings.Contains(string(out), "the database is unavailable") {
		t.Errorf("a command got %v: %s", err, out)
	}
	link.Resume()

	if out, err := far.Call(ctx, running); err != nil || out.Stdout != "started\n" {
		t.Errorf("its retry got %+v, %v", out, err)
	}
	c.Run(t, "approvals", "approve", request)
	check(<-asked)
	if got := far.Shell(t, "", "cat count approved").Stdout; got != "ran\nyes" {
		t.Errorf("the files hold %q", got)
	}
	clustertest.Eventually(t, func() error {
		if open := c.Run(t, "audit", "--outcome", "started", "--json"); open != "" {
			return fmt.Errorf("these have no end: %s", open)
		}
		return nil
	})
	var verdict struct {
		Head  string
		Calls int
	}
	check(json.Unmarshal([]byte(c.Run(t, "audit", "verify", "--json")), &verdict))
	c.Run(t, "audit", "verify", "--head", verdict.Head)
	timeline, err := far.ListAuditRecords(ctx, new(api.ListAuditRecordsRequest))
	if check(err); len(timeline.Records) != 4 || verdict.Calls < 4 {
		t.Errorf("the trail has %d calls, and the timeline %v", verdict.Calls, timeline.Records)
	}
	for _, replica := range c.Replicas {
		if strings.Contains(replica.Log(), clustertest.DatabasePassword) {
			t.Errorf("the log of %s has the password", replica.Name)
		}
	}
}
