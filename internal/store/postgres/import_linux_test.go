package postgres_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
	"github.com/mitten/mitten/internal/store/sqlite"
)

func TestImportCopiesEveryRow(t *testing.T) {
	ctx, now := t.Context(), time.Now()
	from, err := sqlite.Open(t.TempDir())
	succeed(t, err)
	defer from.Close()
	for _, id := range []string{"ended", "emptied", "cut off"} {
		beginNew(t, from, id)
		_, err := from.ClaimApproval(ctx, store.Approval{
			ID: id, Binding: id, Session: "s", Request: []byte("{}"), Content: []byte(id), Scopes: map[string]string{id: "words"}, Expires: now.Add(time.Hour),
		}, now)
		succeed(t, errors.Join(err, from.AddToken(ctx, store.Token{ID: id, Hash: id, User: "ann", Role: "agent", Created: now})))
	}
	succeed(t, errors.Join(
		from.EndRequest(ctx, "s", "ended", []byte("reply")), from.EndRequest(ctx, "s", "emptied", []byte{}),
		from.SettleApproval(ctx, "ended", store.Verdict{Answer: []byte("yes"), Approve: true, ForSession: true}, now),
		from.EndApproval(ctx, "emptied", store.Withdrawn, nil, now),
		from.RevokeToken(ctx, "ended"),
		from.RememberHosts(ctx, []store.Host{{Host: "a.test", User: "ann", Workspace: "old", Given: now}}),
	))

	db := connect(t, postgres.Options{URL: clustertest.Schema(t)})
	importAll := func(db *postgres.DB) (postgres.Imported, error) {
		return db.Import(ctx, from.(store.Source))
	}
	for range 2 {
		if got, err := importAll(db); err != nil || got != (postgres.Imported{Tokens: 3, Approvals: 3, Grants: 1, Hosts: 1, Requests: 3}) {
			t.Fatalf("got %+v, %v", got, err)
		}
	}
	contents := func(db store.Store) (all []any) {
		add := func(value any, err error) {
			succeed(t, err)
			all = append(all, value)
		}
		add(db.Tokens(ctx))
		// This needs the scopes and the lifetime of the request.
		succeed(t, db.SettleApproval(ctx, "cut off", store.Verdict{Answer: []byte("yes"), Approve: true, ForSession: true}, now.Add(time.Minute)))
		grants, err := db.Grants(ctx, "s", "run")
		add(len(grants), err)
		for _, id := range []string{"ended", "emptied", "cut off"} {
			r, err := begin(t, db, id)
			add([]any{r.Ended, string(r.Reply)}, err)
			add(db.ApprovalByID(ctx, id, now))
		}
		hosts, err := db.RememberedHosts(ctx, "ann", "old")
		add(len(hosts), err)
		return all
	}
	if got, want := contents(db), contents(from); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	succeed(t, db.RevokeToken(ctx, "emptied"))
	_, err = importAll(db)
	if token, _ := db.TokenByID(ctx, "emptied"); err != nil || !token.Revoked {
		t.Errorf("importing again brought a revoked token back: %v", err)
	}

	clashing := connect(t, postgres.Options{URL: clustertest.Schema(t)})
	succeed(t, clashing.AddToken(ctx, store.Token{ID: "cut off", Hash: "another"}))
	_, err = importAll(clashing)
	if tokens, _ := clashing.Tokens(ctx); err == nil || !strings.Contains(err.Error(), "same id") || len(tokens) != 1 {
		t.Errorf("got %v, and the tokens %+v", err, tokens)
	}
}
