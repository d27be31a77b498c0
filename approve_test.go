package mitten_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

// asker is a tool that always asks, with the scope that its argument names.
type asker struct {
	runs  atomic.Int64
	basis atomic.Int64
}

func (a *asker) tool(version string) tool.Tool {
	type input struct {
		Scope string `json:"scope,omitempty"`
		N     int64  `json:"n,omitempty"`
	}
	t := tool.New("test:ask", "Asks.", func(context.Context, input) (int64, error) { return a.runs.Add(1), nil })
	t.Version = version
	t.Inspect = tool.Inspector(func(_ context.Context, in input) (tool.Intent, error) {
		return tool.Intent{Asks: []tool.Ask{{Reason: "it is a test", Scope: in.Scope, Each: in.Scope == "each"}}}, nil
	})
	t.Preview = func(context.Context, json.RawMessage) (tool.Preview, error) {
		return tool.Preview{Text: "a diff", Basis: strings.Repeat("x", int(a.basis.Load()))}, nil
	}
	return t
}

func (a *asker) open(t *testing.T, state, workspace, version string, options ...mitten.SessionOption) *mitten.Session {
	t.Helper()
	rt, err := mitten.New(mitten.WithState(state))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = rt.Close() })
	session, err := rt.Open(t.Context(), workspace, options...)
	if err = errors.Join(err, rt.Tools().Register(a.tool(version))); err != nil {
		t.Fatal(err)
	}
	return session
}

func outcomeOf(r tool.Result) string {
	if r.OK {
		return "ok"
	}
	return string(r.Error.Code)
}

func answering(answer mitten.Answer, err error) mitten.CallOption {
	return mitten.AskWith(func(context.Context, mitten.ApprovalRequest) (mitten.Answer, error) { return answer, err })
}

func TestApprovalIsBoundAndUsedOnce(t *testing.T) {
	var a asker
	state, dir := t.TempDir(), t.TempDir()
	session := a.open(t, state, dir, "1")
	const args = `{"scope": "s", "n": 9007199254740993}`
	first := session.Call(t.Context(), "test:ask", []byte(args))
	if again := session.Call(t.Context(), "test:ask", []byte(args)); outcomeOf(first) != "approval_required" || again.Error.ApprovalID != first.Error.ApprovalID {
		t.Fatalf("got %+v, then %+v", first.Error, again.Error)
	}
	stranger := a.open(t, state, dir, "1", mitten.WithUser("stranger"))
	if stranger.Settle(t.Context(), first.Error.ApprovalID, mitten.Answer{Approve: true}) == nil {
		t.Error("another user settled the request")
	}
	if err := session.Settle(t.Context(), first.Error.ApprovalID, mitten.Answer{Approve: true}); err != nil {
		t.Fatal(err)
	}

	for name, s := range map[string]*mitten.Session{
		"user": stranger, "workspace": a.open(t, state, t.TempDir(), "1"), "definition": a.open(t, state, dir, "2"),
	} {
		if s.Call(t.Context(), "test:ask", []byte(args)).OK {
			t.Errorf("it held for another %s", name)
		}
	}
	session.Call(t.Context(), "test:ask", []byte(`{"scope": "s", "n": 9007199254740992}`))
	a.basis.Store(1)
	session.Call(t.Context(), "test:ask", []byte(args))
	if a.basis.Store(0); a.runs.Load() != 0 {
		t.Fatal("it held for other arguments, or another file")
	}

	var retries sync.WaitGroup
	for range 8 {
		restarted := a.open(t, state, dir, "1")
		retries.Go(func() { restarted.Call(t.Context(), "test_ask", []byte(`{"n":9007199254740993,"scope":"s"}`)) })
	}
	if retries.Wait(); a.runs.Load() != 1 {
		t.Errorf("eight retries ran it %d times", a.runs.Load())
	}
}

func TestOnlyAClearYesApproves(t *testing.T) {
	var a asker
	session := a.open(t, t.TempDir(), t.TempDir(), "")
	for want, approver := range map[string]mitten.CallOption{
		"not today":     answering(mitten.Answer{Reason: "not today"}, nil),
		"no reason":     answering(mitten.Answer{}, nil),
		"line was lost": answering(mitten.Answer{Approve: true}, errors.New("the line was lost")),
		"panicked":      mitten.AskWith(func(context.Context, mitten.ApprovalRequest) (mitten.Answer, error) { panic("oops") }),
		"no longer": mitten.AskWith(func(context.Context, mitten.ApprovalRequest) (mitten.Answer, error) {
			a.basis.Add(1)
			return mitten.Answer{Approve: true}, nil
		}),
	} {
		if r := session.Call(t.Context(), "test:ask", nil, approver); outcomeOf(r) != "denied" || !strings.Contains(r.Error.Message, want) {
			t.Errorf("got %s, want a denial with %q", r.Text(), want)
		}
	}
	if r := session.Call(t.Context(), "test:ask", nil, answering(mitten.Answer{Approve: true}, nil)); !r.OK || a.runs.Load() != 1 {
		t.Errorf("got %s after %d runs", r.Text(), a.runs.Load())
	}
}

func TestApprovalForTheSessionKeepsToItsScope(t *testing.T) {
	var a asker
	state, dir := t.TempDir(), t.TempDir()
	session := a.open(t, state, dir, "")
	for _, args := range []string{`{"scope": "one"}`, `{"scope": "each"}`} {
		session.Call(t.Context(), "test:ask", []byte(args), answering(mitten.Answer{Approve: true, ForSession: true}, nil))
	}
	for args, want := range map[string]string{
		`{"scope": "one", "n": 2}`: "ok", `{"scope": "two"}`: "approval_required", `{"scope": "each"}`: "approval_required",
	} {
		if got := outcomeOf(session.Call(t.Context(), "test:ask", []byte(args))); got != want {
			t.Errorf("%s: %s, want %s", args, got, want)
		}
	}
	if a.open(t, state, dir, "").Call(t.Context(), "test:ask", []byte(`{"scope": "one"}`)).OK {
		t.Error("it held in another session")
	}
}

type guardrailFunc func(mitten.GuardrailRequest) (mitten.GuardrailDecision, error)

func (f guardrailFunc) Check(_ context.Context, r mitten.GuardrailRequest) (mitten.GuardrailDecision, error) {
	return f(r)
}

func TestGuardrailBeatsAnApproval(t *testing.T) {
	var a asker
	rt, err := mitten.New(mitten.WithState(t.TempDir()), mitten.WithGuardrail(guardrailFunc(func(r mitten.GuardrailRequest) (mitten.GuardrailDecision, error) {
		switch string(r.ToolInput) {
		case `{"n":1}`:
			return mitten.GuardrailDecision{Reasons: []mitten.GuardrailReason{{Code: "odd", Message: "not for " + r.UserID}}}, nil
		case `{"n":2}`:
			return mitten.GuardrailDecision{Allow: true}, errors.New("it broke")
		default:
			return mitten.GuardrailDecision{Allow: r.ToolName == "test:ask"}, nil
		}
	})))
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	session, err := rt.Open(t.Context(), t.TempDir(), mitten.WithUser("tester"))
	if err = errors.Join(err, rt.Tools().Register(a.tool(""))); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{`{"n":1}`: "odd: not for tester", `{"n":2}`: "it broke", `{"n":3}`: "1"} {
		if got := session.Call(t.Context(), "test_ask", []byte(args), mitten.Approved()).Text(); !strings.Contains(got, want) || a.runs.Load() > 1 {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}
