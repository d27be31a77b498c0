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
