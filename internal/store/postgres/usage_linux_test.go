package postgres_test

import (
	"fmt"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

// replicas connects as a and as b.
func replicas(t testing.TB, url string) (a, b *postgres.DB) {
	a, b = connect(t, postgres.Options{URL: url}), connect(t, postgres.Options{URL: url})
	clustertest.Query(t, url, `INSERT INTO replicas (name, volume, expires) VALUES ('a', 'a', now() + interval '1 day'), ('b', 'b', now() + interval '1 day')`)
	a.FenceWith("a", 0)
	b.FenceWith("b", 0)
	return a, b
}

func TestAReportCountsForOthersWhileItIsFresh(t *testing.T) {
	url := clustertest.Database(t)
	a, b := replicas(t, url)
	busy := store.Usage{Running: 1, Waiting: 2, Agents: 3, People: 4, Visitors: 5}
	exchange := func(db *postgres.DB, mine, want store.Usage) {
		t.Helper()
		others, err := db.ExchangeUsage(t.Context(), map[string]store.Usage{"ada": mine})
		if succeed(t, err); others["ada"] != want {
			t.Fatalf("got %+v, want %+v", others, want)
		}
	}
	age := func(by string) { clustertest.Query(t, url, "UPDATE usage SET reported = now() - interval '"+by+"'") }
	exchange(a, busy, store.Usage{})
	age("-1 hour")
	exchange(b, store.Usage{}, busy)
	age("6 seconds")
	exchange(b, store.Usage{}, store.Usage{})
}

func TestEachSessionsSizeCountsOnce(t *testing.T) {
	const freeHistory = 10
	ctx := t.Context()
	a, b := replicas(t, clustertest.Database(t))
	succeed(t, a.AddSession(ctx, store.Session{ID: "s", User: "ada", Owner: "a"}, 1))
	succeed(t, a.ReportDisk(ctx, map[string]int64{"s": 7, "closed": 100}))
	succeed(t, b.ReportDisk(ctx, map[string]int64{"s": 1000}))
	want := func(user string, here []string, bytes int64) {
		t.Helper()
		if got, err := b.DiskElsewhere(ctx, user, here, freeHistory); err != nil || got != bytes {
			t.Errorf("beside %q, %s has %d bytes (%v), want %d", here, user, got, err, bytes)
		}
	}
	want("ada", nil, 7)
	want("ada", []string{"s"}, 0)
	want("bob", nil, 0)
	succeed(t, a.RemoveSession(ctx, "s"))
	want("ada", nil, 0)

	succeed(t, a.BeginUpload(ctx, "key"))
	succeed(t, a.EndUpload(ctx, postgres.Object{Key: "key", Size: postgres.Size{Bytes: 1, History: 30}}))
	succeed(t, a.AddRestingSession(ctx, store.Session{ID: "resting", User: "ada"}, []string{"key"}))
	want("ada", nil, 1+30-freeHistory)
	want("ada", []string{"resting"}, 0)
}

// BenchmarkTokensAndQuotas has 10,000 tokens, and 100 busy users with 100 sessions each.
func BenchmarkTokensAndQuotas(b *testing.B) {
	ctx, url := b.Context(), clustertest.Database(b)
	db, other := replicas(b, url)
	clustertest.Query(b, url, `INSERT INTO tokens (id, hash, username, role, created, expires) SELECT n, md5(n::text), n % 100, 'agent', 0, 0 FROM generate_series(1, 10000) n`)
	mine := map[string]store.Usage{}
	for n := range 10_000 {
		user := fmt.Sprint(n % 100)
		mine[user] = store.Usage{Running: 1}
		succeed(b, other.AddSession(ctx, store.Session{ID: fmt.Sprint(n), User: user, Owner: "b"}, 100))
	}
	clustertest.Query(b, url, `INSERT INTO session_sizes SELECT id, 1 FROM sessions; ANALYZE`)
	run := func(name string, query func() (any, error)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := query()
				succeed(b, err)
			}
		})
	}
	run("one token", func() (any, error) { return db.TokenByHash(ctx, "c4ca4238a0b923820dcc509a6f75849b") })
	run("all tokens", func() (any, error) { return db.Tokens(ctx) })
	run("a report", func() (any, error) { return db.ExchangeUsage(ctx, mine) })
	run("a user's disk", func() (any, error) { return db.DiskElsewhere(ctx, "1", nil, 0) })
	run("a user's tools", func() (any, error) { return db.ToolsVersion(ctx, "1") })
}
