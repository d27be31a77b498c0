package server

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
	"github.com/mitten/mitten/tool"
)

// failingStore refuses some of its work while it is told to.
type failingStore struct {
	store.Store
	noRecords, noRemovals, noTokens atomic.Bool
}

func (f *failingStore) WriteChain(ctx context.Context, write func(store.Chain) error) error {
	if f.noRecords.Load() {
		return store.ErrUnavailable
	}
	return f.Store.WriteChain(ctx, write)
}

func (f *failingStore) RemoveSession(ctx context.Context, id string) error {
	if f.noRemovals.Load() {
		return store.ErrUnavailable
	}
	return f.Store.RemoveSession(ctx, id)
}

func (f *failingStore) TokenByHash(ctx context.Context, hash string) (store.Token, error) {
	if f.noTokens.Load() {
		return store.Token{}, fmt.Errorf("%w: no answer from db.example.com", store.ErrUnavailable)
	}
	return f.Store.TokenByHash(ctx, hash)
}

func TestAnOutageInTheMiddleOfARequest(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	db := &failingStore{Store: must(sqlite.Open(state))}
	r := startOn(t, state, db, "")
	c := r.as("ann", token.Agent)
	session := c.open(&api.CreateSessionRequest{})

	call := shell(session.Id, "echo once >> log")
	call.Id = "a"
	r.interrupt(everyone)
	db.noRecords.Store(true)
	wantFailure(t, c.call(call), "unavailable", "did not run")
	db.noRecords.Store(false)
	wantWords(t, c.call(call).Notice, "interrupted") // which the refusal has not used up
	c.output(call)
	if log := string(must(os.ReadFile(session.Workspace + "/log"))); log != "once\n" {
		t.Errorf("the repeated call wrote %q", log)
	}

	dispatch := func() *api.Result {
		r := &api.DispatchRequest{Session: session.Id, Id: "b", ReplyJson: toolUse("system_shell", object{"command": "echo twice >> log; cat log"})}
		stream := must(c.Dispatch(t.Context(), r))
		if !stream.Receive() {
			t.Fatal(stream.Err())
		}
		return stream.Msg().GetDone().Results[0]
	}
	db.noRecords.Store(true)
	wantFailure(t, dispatch(), "unavailable", "did not run")
	db.noRecords.Store(false)
	for range 2 {
		wantWords(t, dispatch().OutputJson, `"once\ntwice\n"`)
	}

	db.noTokens.Store(true)
	err := errorOf(c.CallTool(t.Context(), call))
	if wantStatus(t, err, connect.CodeUnavailable, "the database is unavailable"); strings.Contains(err.Error(), "db.example.com") {
		t.Errorf("a client that has not been checked is told: %v", err)
	}
	db.noTokens.Store(false)

	db.noRemovals.Store(true)
	wantStatus(t, errorOf(c.CloseSession(t.Context(), &api.CloseSessionRequest{Session: session.Id})), connect.CodeUnavailable, "")
	wantStatus(t, errorOf(c.CallTool(t.Context(), shell(session.Id, "ls"))), connect.CodeNotFound, "no session")
	db.noRemovals.Store(false)
	eventually(t, "the close is finished", func() bool { return len(must(db.Sessions(t.Context(), "ann"))) == 0 })
}

func TestAnIDIsKeptOnceItsCallHasBegun(t *testing.T) {
	for _, code := range []tool.Code{tool.ApprovalRequired, tool.Unavailable} {
		f, reply := new(inflightCall), &api.Dispatched{Results: []*api.Result{{Error: &api.Error{Code: string(code)}}}}
		before := f.toRepeat(reply)
		if f.begin(); !before || f.toRepeat(reply) {
			t.Errorf("with %s, the id is free before the call begins: %v, and after: %v", code, before, f.toRepeat(reply))
		}
	}
}
