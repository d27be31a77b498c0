package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/internal/store/postgres"
)

func unavailable(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, store.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), clustertest.DatabasePassword) {
		t.Fatalf("got %v, want only that the database is unavailable", err)
	}
}

// awaitTrail waits until the trail has just these calls, as ID:OUTCOME, and verifies it.
func awaitTrail(t *testing.T, trail *audit.Log, want string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		var got []string
		err := trail.List(t.Context(), audit.Filter{}, func(r audit.Record) error {
			got = append(got, r.ID+":"+r.Outcome)
			return nil
		})
		if strings.Join(got, " ") != want {
			return fmt.Errorf("the trail has %q, want %q: %v", got, want, err)
		}
		return err
	})
	if report, err := trail.Verify(t.Context(), ""); err != nil || report.Problem != "" {
		t.Fatal(report.Problem, err)
	}
}

func begin(t *testing.T, db store.Store, id string) (*store.Request, error) {
	return db.BeginRequest(t.Context(), store.Request{Session: "s", ID: id})
}

func beginNew(t *testing.T, db store.Store, id string) {
	t.Helper()
	if earlier, err := begin(t, db, id); earlier != nil || err != nil {
		t.Fatalf("%s: got %+v, %v", id, earlier, err)
	}
}

func TestARestartOfPostgreSQL(t *testing.T) {
	server, ctx := clustertest.NewPostgres(t), t.Context()
	url := server.Database(t)
	db, unused := connect(t, postgres.Options{URL: url, Replica: "one"}), connect(t, postgres.Options{URL: url})
	trail := audit.New(db, audit.Retention{})
	manyAtOnce := func(db store.Store) {
		var wg sync.WaitGroup
		for range 16 {
			wg.Go(func() {
				if _, err := db.Tokens(ctx); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
	}
	changes := make(chan struct{}, 100)
	go unused.WatchApprovals(ctx, func() { changes <- struct{}{} })
	<-changes
	running := &audit.Record{ID: "running"}
	succeed(t, trail.Begin(ctx, running))
	beginNew(t, db, "ran")
	beginNew(t, db, "did not run")
	manyAtOnce(unused)

	server.Crash(t)
	_, err := db.TokenByHash(ctx, "hash")
	unavailable(t, err)
	_, err = db.SessionByID(ctx, "id")
	unavailable(t, err)
	unavailable(t, trail.Begin(ctx, &audit.Record{ID: "refused"}))
	running.Outcome = "ok"
	unavailable(t, trail.End(ctx, running))
	unavailable(t, db.EndRequest(ctx, "s", "ran", []byte("reply")))
	unavailable(t, db.ForgetRequest(ctx, "s", "did not run"))
	server.Start(t)

	manyAtOnce(unused)
	if earlier, err := begin(t, db, "ran"); err != nil || earlier == nil || string(earlier.Reply) != "reply" {
		t.Errorf("a retry gets %+v, %v", earlier, err)
	}
	beginNew(t, db, "did not run")
	awaitTrail(t, trail, "running:ok refused:unavailable")

	<-changes // it listens again
	_, err = db.ClaimApproval(ctx, store.Approval{ID: "a", Binding: "a", Request: []byte("{}"), Expires: time.Now().Add(time.Hour)}, time.Now())
	succeed(t, err)
	<-changes
	succeed(t, db.SettleApproval(ctx, "a", store.Verdict{Answer: []byte("no")}, time.Now()))
	<-changes
}

func TestConnectionsThatWereJustClosedAreNotUsed(t *testing.T) {
	link := clustertest.NewLink(t, clustertest.Schema(t))
	db := connect(t, postgres.Options{URL: link.URL})
	for range 5 {
		link.Cut()
		link.Resume()
		_, err := db.Tokens(t.Context())
		succeed(t, err)
	}
}

func TestAHungDatabaseRefuses(t *testing.T) {
	url := clustertest.Schema(t)
	connect(t, postgres.Options{URL: url})
	link := clustertest.NewLink(t, url)
	o := postgres.Options{URL: link.URL + "&statement_timeout=500"}
	var db *postgres.DB
	clustertest.Eventually(t, func() (err error) { // a loaded machine may need longer than that
		db, err = postgres.Open(t.Context(), o)
		return err
	})
	defer db.Close()
	link.Stall()
	for range 2 { // on a connection, and then without one
		_, err := db.Tokens(t.Context())
		if unavailable(t, err); !strings.Contains(err.Error(), "did not answer within 500ms") {
			t.Error(err)
		}
	}
	link.Resume()
	clustertest.Eventually(t, func() error {
		_, err := db.Tokens(t.Context())
		return err
	})
}

func TestACommitThatGoesUnanswered(t *testing.T) {
	url, ctx := clustertest.Database(t), t.Context()
	link := clustertest.NewLink(t, url)
	db, other := connect(t, postgres.Options{URL: link.URL + "&pool_max_conns=1", Replica: "one"}), connect(t, postgres.Options{URL: url})
	trail := audit.New(db, audit.Retention{})
	direct, err := pgx.Connect(ctx, url)
	succeed(t, err)
	defer direct.Close(ctx)
	// loseAnswer lets a write add its row to a table, and cuts the link before it hears of that. The statement
	// must have run before on this connection, or its preparing would be what waits for the lock.
	loseAnswer := func(table string, write func() error) {
		t.Helper()
		await := func(condition string) {
			clustertest.Eventually(t, func() error { return direct.QueryRow(ctx, "SELECT WHERE "+condition).Scan() })
		}
		var rows int
		succeed(t, direct.QueryRow(ctx, "SELECT count(*) FROM "+table).Scan(&rows))
		_, err := direct.Exec(ctx, "BEGIN; LOCK "+table)
		succeed(t, err)
		result := make(chan error)
		go func() { result <- write() }()
		await("EXISTS (SELECT FROM pg_locks WHERE NOT granted AND relation = '" + table + "'::regclass)")
		link.Stall()
		_, err = direct.Exec(ctx, "COMMIT")
		succeed(t, err)
		await(fmt.Sprintf("(SELECT count(*) FROM %s) > %d", table, rows))
		link.Cut()
		unavailable(t, <-result)
		link.Resume()
	}

	ran := &audit.Record{ID: "ran"}
	succeed(t, trail.Begin(ctx, ran))
	ran.Outcome = "ok"
	loseAnswer("audit", func() error { return trail.End(ctx, ran) })
	settled := make(chan struct{})
	db.Later(func(context.Context) error { close(settled); return nil })
	<-settled
	succeed(t, trail.Refuse(ctx, &audit.Record{ID: "next", Outcome: "denied"}))
	loseAnswer("audit", func() error { return trail.Begin(ctx, &audit.Record{ID: "refused"}) })
	awaitTrail(t, trail, "ran:ok next:denied refused:unavailable")
	if got := clustertest.Query(t, url, "SELECT string_agg(kind, ' ' ORDER BY seq) FROM audit"); got != "call end call call end" {
		t.Errorf("the entries are %s", got)
	}

	// The call did not run, so its id becomes free, and then runs once.
	beginNew(t, db, "first")
	loseAnswer("requests", func() error {
		_, err := begin(t, db, "id")
		return err
	})
	clustertest.Eventually(t, func() error { return direct.QueryRow(ctx, "SELECT FROM requests HAVING count(*) = 1").Scan() })
	beginNew(t, other, "id")
	if earlier, err := begin(t, db, "id"); earlier == nil {
		t.Errorf("the id could run twice: %v", err)
	}
}

func TestALateWriteCannotFreeTheIDOfAnotherAttempt(t *testing.T) {
	url := clustertest.Schema(t)
	link := clustertest.NewLink(t, url)
	db, other := connect(t, postgres.Options{URL: link.URL}), connect(t, postgres.Options{URL: url})
	link.Cut()
	_, err := begin(t, db, "id")
	unavailable(t, err)
	beginNew(t, other, "id")
	link.Resume()
	for _, asker := range []store.Store{db, other} {
		if earlier, err := begin(t, asker, "id"); earlier == nil {
			t.Errorf("the id could run twice: %v", err)
		}
	}
}

func TestClosingSaysWhatWasNeverWritten(t *testing.T) {
	link := clustertest.NewLink(t, clustertest.Schema(t))
	db, err := postgres.Open(t.Context(), postgres.Options{URL: link.URL})
	succeed(t, err)
	link.Cut()
	unavailable(t, audit.New(db, audit.Retention{}).Refuse(t.Context(), &audit.Record{Outcome: "denied"}))
	unavailable(t, db.Close())
}
