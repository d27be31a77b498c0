package session

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/store/sqlite"
	"github.com/mitten/mitten/tool"
)

// Package mitten's tests cover the call path. These are of what only a front end can set.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asking(t *testing.T, o Options) *Runtime {
	t.Helper()
	rt := must(New(o))
	t.Cleanup(func() { _ = rt.Close() })
	asker := tool.New("test:ask", "Ask.", func(context.Context, struct{}) (string, error) { return "ran", nil })
	asker.Inspect = tool.Inspector(func(context.Context, struct{}) (tool.Intent, error) {
		return tool.Intent{Asks: []tool.Ask{{Reason: "it is a test"}}}, nil
	})
	if err := rt.Tools().Register(asker); err != nil {
		t.Fatal(err)
	}
	return rt
}

func TestAnApprovalGoesWithItsWorkspacesID(t *testing.T) {
	rt, dir := asking(t, Options{State: t.TempDir()}), t.TempDir()
	one, other := must(rt.Open(Terms{Workspace: dir, WorkspaceID: "one"})), must(rt.Open(Terms{Workspace: dir, WorkspaceID: "other"}))
	id := one.Call(t.Context(), "test:ask", nil, CallOptions{}).Error.ApprovalID
	if err := one.Settle(t.Context(), id, approval.Answer{Approve: true}); err != nil {
		t.Fatal(err)
	}
	if other.Call(t.Context(), "test:ask", nil, CallOptions{}).OK {
		t.Error("another workspace at the same path used the yes")
	}
	if r := must(rt.Open(Terms{Workspace: dir, WorkspaceID: "one"})).Call(t.Context(), "test:ask", nil, CallOptions{}); !r.OK {
		t.Errorf("control: %s", r.Text())
	}
}

func TestARuntimeUsesTheStoreThatItIsGiven(t *testing.T) {
	state, db := t.TempDir(), must(sqlite.Open(t.TempDir()))
	defer db.Close()
	rt := asking(t, Options{State: state, Store: db})
	id := must(rt.Open(Terms{Workspace: t.TempDir()})).Call(t.Context(), "test:ask", nil, CallOptions{}).Error.ApprovalID
	closeErr := rt.Close()
	if _, err := (approval.Queue{DB: db}).Get(t.Context(), id); errors.Join(closeErr, err) != nil {
		t.Errorf("once the runtime has closed: %v, %v", closeErr, err)
	}
	if _, err := os.Stat(sqlite.Path(state)); err == nil {
		t.Error("the runtime opened a store of its own")
	}
}

func TestASecondCloseWaitsForTheCallsToBeRecorded(t *testing.T) {
	rt := asking(t, Options{State: t.TempDir()})
	started, stopping, finish := make(chan struct{}), make(chan struct{}), make(chan struct{})
	err := rt.Tools().Register(tool.New("test:slow", "Clean up slowly.", func(ctx context.Context, _ struct{}) (string, error) {
		close(started)
		<-ctx.Done()
		close(stopping)
		<-finish
		return "done", nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	s := must(rt.Open(Terms{Workspace: t.TempDir()}))
	go s.Call(t.Context(), "test:slow", nil, CallOptions{})
	<-started
	go rt.Close()
	<-stopping
	time.AfterFunc(50*time.Millisecond, func() { close(finish) })
	if err := rt.Close(); err != nil || s.ActiveCalls() > 0 {
		t.Errorf("it returned %v with %d calls running", err, s.ActiveCalls())
	}
}
