package audit

import (
	"errors"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
)

// BenchmarkCall is the two writes of a call that runs.
func BenchmarkCall(b *testing.B) {
	l, _ := newSQLiteLog(b, Retention{})
	for b.Loop() {
		run(b, l, sample())
	}
}

// BenchmarkOneShot is what the trail adds to a process that makes one call.
func BenchmarkOneShot(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		db, err := sqlite.Open(dir)
		must(b, err)
		run(b, New(db, Retention{}), sample())
		must(b, db.Close())
	}
}

func BenchmarkMillion(b *testing.B) {
	for name, newLog := range stores {
		b.Run(name, func(b *testing.B) { benchmarkMillion(b, newLog) })
	}
}

func benchmarkMillion(b *testing.B, newLog logMaker) {
	const calls = 1_000_000
	l, file := newLog(b, Retention{})
	start := time.Now().Add(-calls * time.Second)
	// Large transactions fill it in a fraction of the time.
	const step = 10_000
	for from := 0; from < calls; from += step {
		must(b, l.db.WriteChain(b.Context(), func(c store.Chain) error {
			for i := from; i < from+step; i++ {
				r := sample()
				r.Time, r.Tool = start.Add(time.Duration(i)*time.Second), []string{"fs:read_file", "fs:grep", "system:shell"}[i%3]
				if i%100_000 == 0 {
					r.User, r.Tool, r.Outcome = "rare", "git:push", "timeout"
				}
				e := l.callEntry(&r, nil)
				e.Call, c.Head().Calls = c.Head().Seq+1, c.Head().Calls+1
				end := store.Entry{Kind: store.KindEnd, Call: e.Call, Time: e.Time, Outcome: r.Outcome, Body: encode(r.ending())}
				if err := errors.Join(link(c, e), link(c, end)); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	var size int64
	if _, isFile := l.db.(*sqlite.DB); isFile {
		must(b, file.QueryRow("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").Scan(&size))
	} else {
		_, err := file.Exec("ANALYZE audit") // as autovacuum would have by now
		must(b, errors.Join(err, file.QueryRow("SELECT pg_total_relation_size('audit')").Scan(&size)))
	}
	b.Logf("the trail takes %d MB", size/1e6)
	for name, f := range map[string]Filter{
		"newest":       {Limit: 100},
		"hour":         {Since: start.Add(100 * time.Hour), Until: start.Add(101 * time.Hour)},
		"common tools": {Tool: "fs:*", Limit: 100},
		"common hour":  {Tool: "fs:*", User: "ada", Outcome: "ok", Since: time.Now().Add(-time.Hour)},
		"common tool":  {Tool: "fs:grep", Limit: 100},
		"rare tool":    {Tool: "git:*"},
		"rare mixed":   {Tool: "git:*", User: "ada"},
		"rare user":    {User: "rare"},
		"rare outcome": {Outcome: "timeout"},
		"started":      {Outcome: Started},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				list(b, l, f)
			}
		})
	}
	b.Run("verify", func(b *testing.B) {
		for b.Loop() {
			verified(b, l)
		}
	})
}
