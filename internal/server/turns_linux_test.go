package server

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func (r *rig) awaitQueue(user string, length int) {
	r.t.Helper()
	eventually(r.t, "the queue has its length", func() bool {
		_, waiting := r.user(user).calls.count()
		return waiting == length
	})
}

func TestCallsWaitTheirTurn(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	r := start(t, anyCommand+"serve: {quotas: {concurrent_calls: 1, queued_calls: 4}, folders: [{path: "+folder+", users: [ann]}]}")
	c := r.as("ann", token.Agent)
	busy, calm := c.open(&api.CreateSessionRequest{Folder: folder}), c.open(&api.CreateSessionRequest{Folder: folder})
	var calls sync.WaitGroup
	send := func(ctx context.Context, session *api.Session, line string) {
		calls.Go(func() {
			if reply, err := c.CallTool(ctx, shell(session.Id, line)); ctx.Err() == nil && !reply.GetResult().GetOk() {
				t.Errorf("%s gives %v: %v", line, reply, err)
			}
		})
	}
	send(t.Context(), busy, gated)
	eventually(t, "it runs", ran(folder))
	doomed, cancel := context.WithCancel(t.Context())
	for i, line := range []string{"echo a >> order", "echo cancelled >> order", "echo b >> order"} {
		send([]context.Context{t.Context(), doomed, t.Context()}[i], busy, line)
		r.awaitQueue("ann", i+1)
	}
	send(t.Context(), calm, "echo calm >> order")
	r.awaitQueue("ann", 4)
	wantFailure(t, c.call(shell(calm.Id, "echo refused >> order")), "limit_exceeded", "queued_calls")
	cancel()
	r.awaitQueue("ann", 3)
	send(t.Context(), busy, "echo c >> order")
	r.awaitQueue("ann", 4)
	release(t, busy)
	calls.Wait()
	if got := string(must(os.ReadFile(filepath.Join(folder, "order")))); got != "a\ncalm\nb\nc\n" {
		t.Errorf("they ran as %q", got)
	}
	if running, waiting := r.user("ann").calls.count(); running+waiting != 0 {
		t.Errorf("%d still run, and %d wait", running, waiting)
	}
}

func TestACallThatWaitsForAPersonHoldsNoTurn(t *testing.T) {
	t.Parallel()
	r := start(t, anyCommand+askToDelete+"serve: {quotas: {concurrent_calls: 1, queued_calls: 1}}")
	c := r.as("ann", token.Approver)
	session := c.open(&api.CreateSessionRequest{})
	c.sh(session.Id, "touch doomed")
	deletion := request(session.Id, "fs:delete", object{"path": "doomed"})
	deletion.WaitForApproval = true
	stream := must(c.StreamCall(t.Context(), &api.StreamCallRequest{Call: deletion}))
	stream.Receive()

	ended := make(chan error)
	go func() { ended <- errorOf(c.CallTool(t.Context(), shell(session.Id, gated))) }()
	eventually(t, "another call runs", ran(session.Workspace))
	go func() { ended <- errorOf(c.CallTool(t.Context(), shell(session.Id, "true"))) }()
	r.awaitQueue("ann", 1)
	// A full queue does not cost it the approval, nor does the approval let it past the quota.
	must(c.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: stream.Msg().GetApproval().GetId(), Approve: true}))
	r.awaitQueue("ann", 2)
	release(t, session)
	if !stream.Receive() || !stream.Msg().GetResult().GetOk() || exists(session.Workspace, "doomed")() {
		t.Errorf("the approved call gives %v: %v", stream.Msg(), stream.Err())
	}
	succeed(t, <-ended)
	succeed(t, <-ended)
}

func TestLargeRequestsThatWaitDoNotStallTheirConnection(t *testing.T) {
	t.Parallel()
	c := start(t, "").as("ann", token.Agent)
	session := c.open(&api.CreateSessionRequest{})
	content := strings.Repeat("x", 3<<20)
	var calls sync.WaitGroup
	for range 10 {
		calls.Go(func() {
			reply, err := c.CallTool(t.Context(), request(session.Id, "no:such", object{"content": content}))
			if reply.GetResult().GetError().GetCode() != "unknown_tool" {
				t.Errorf("got %v: %v", reply, err)
			}
		})
	}
	calls.Wait()
}
