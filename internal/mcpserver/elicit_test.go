package mcpserver

import (
	"context"
	"errors"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
	"github.com/mitten/mitten/tool"
)

func TestALateNoHoldsAndIsRecorded(t *testing.T) {
	f, state := &fixture{T: t}, t.TempDir()
	rt, err := session.New(session.Options{State: state, Enabled: []string{"test:*"}})
	f.check(err)
	defer rt.Close()
	asker := tool.New("test:ask", "Ask.", func(context.Context, struct{}) (string, error) { return "ran", nil })
	asker.Inspect = tool.Inspector(func(context.Context, struct{}) (tool.Intent, error) {
		return tool.Intent{Asks: []tool.Ask{{Reason: "it is a test"}}}, nil
	})
	running, err := rt.Open(session.Terms{Workspace: t.TempDir()})
	f.check(errors.Join(err, rt.Tools().Register(asker)))
	s := newServer(running.Workspace(), Options{})
	s.follow(running)
	call := func(no *approval.Refusal) tool.Result {
		return running.Call(t.Context(), "test:ask", nil, session.CallOptions{Refusal: no})
	}

	// The second time, the other route's yes is for the session, and has been used.
	for _, forSession := range []bool{false, true} {
		first := call(nil)
		if first.OK {
			t.Fatal("the yes outlasted the no")
		}
		pending, err := running.PendingApproval(t.Context(), first.Error.ApprovalID)
		f.check(err)
		retry := &mcp.CallToolParamsRaw{Name: "test:ask", InputResponses: mcp.InputResponseMap{inputKey: &mcp.ElicitResult{Action: "decline"}}}
		retry.RequestState, _ = s.questions.add(retry, pending)
		f.check(running.Settle(t.Context(), pending.ID, approval.Answer{Approve: true, ForSession: forSession}))
		if forSession && !call(nil).OK {
			t.Fatal("the yes did not hold")
		}
		no, _ := s.settle(t.Context(), running, retry, nil)
		if r := call(no); r.OK || r.Error.Code != tool.Denied {
			t.Errorf("after a no: %s", r.Text())
		}
	}

	db, err := sqlite.Open(state)
	f.check(err)
	defer db.Close()
	denials := 0
	f.check(db.ReadChains(t.Context(), func(c store.Chain) error {
		return c.Walk(func(e store.Entry) bool {
			if e.Outcome == string(tool.Denied) {
				denials++
			}
			return true
		})
	}))
	if denials != 2 {
		t.Errorf("the trail has %d denials, want 2", denials)
	}
}
