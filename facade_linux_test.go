package mitten_test

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

// The front ends call internal/session itself, so their tests do not reach these methods.

func TestAFileGoesUpAndComesDown(t *testing.T) {
	_, session := open(t)
	var got strings.Builder
	up := session.Upload(t.Context(), "notes", strings.NewReader("warm"))
	if down := session.Download(t.Context(), "notes", &got); !up.OK || !down.OK || got.String() != "warm" {
		t.Errorf("got %q: %s, then %s", &got, up.Text(), down.Text())
	}
}

func TestASessionTellsOfItsToolsCallsAndApprovals(t *testing.T) {
	rt, session := open(t)
	changed := make(chan struct{}, 8)
	defer session.WatchTools(func() { changed <- struct{}{} })()
	count := tool.New("test:count", "Count the calls.", func(context.Context, struct{}) (int, error) { return session.ActiveCalls(), nil })
	count.Inspect = tool.Inspector(func(context.Context, struct{}) (tool.Intent, error) {
		return tool.Intent{Asks: []tool.Ask{{Reason: "it is a test", Scope: "counting"}}}, nil
	})
	if err := cmp.Or(rt.Tools().Register(count), session.Ready(t.Context())); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the new tool is announced", func() bool { return len(changed) > 0 })

	id := session.Call(t.Context(), "test:count", nil).Error.ApprovalID
	request, err := session.PendingApproval(t.Context(), id)
	if err = cmp.Or(err, session.Settle(t.Context(), id, mitten.Answer{Approve: true, ForSession: true})); err != nil || request.Tool != "test:count" {
		t.Fatalf("got %+v, %v", request, err)
	}
	if r := session.Call(t.Context(), "test:count", nil); r.Text() != "1" || session.ActiveCalls() != 0 {
		t.Errorf("it counted %s during the call, and %d after", r.Text(), session.ActiveCalls())
	}
	if scopes, err := session.ApprovedScopes(t.Context()); err != nil || !slices.Equal(scopes, []string{"counting"}) {
		t.Errorf("got %q, %v", scopes, err)
	}
}

func TestALifetimeCanBeSetFromGo(t *testing.T) {
	rt, _ := open(t)
	for want, option := range map[string]mitten.SessionOption{
		"was idle": mitten.WithLifetime(time.Millisecond, 0), "maximum age": mitten.WithLifetime(0, time.Millisecond),
	} {
		session, err := rt.Open(t.Context(), t.TempDir(), option)
		if err != nil {
			t.Fatal(err)
		}
		select {
		case <-session.Done():
		case <-time.After(time.Minute):
		}
		wantFailure(t, session.Call(t.Context(), "fs:list_dir", nil), tool.Unavailable, want)
	}
}

func TestRepairHistoryAnswersACallThatHasNoResult(t *testing.T) {
	history := []byte(`[{"role":"assistant","tool_calls":[{"id":"a","type":"function","function":{"name":"f","arguments":"{}"}}]}]`)
	if got, err := mitten.RepairHistory(mitten.OpenAI, history); err != nil || !strings.Contains(string(got), `"tool_call_id":"a"`) {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := mitten.RepairHistory("unknown", history); err == nil {
		t.Error("an unknown format was taken")
	}
}
