package audit

import (
	"database/sql"
	"regexp"
	"runtime"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store/postgres"
)

func init() {
	stores["postgres"] = func(t testing.TB, keep Retention) (*Log, tables) {
		c := newCluster(t)
		return c.replica(t, "one", keep), c
	}
}

// A cluster is the tables of a trail in PostgreSQL.
type cluster struct {
	*sql.DB
	url string
}

func newCluster(t testing.TB) cluster {
	url := clustertest.Schema(t)
	db, err := sql.Open("pgx", url)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return cluster{db, url}
}

func (c cluster) replica(t testing.TB, name string, keep Retention) *Log {
	db, err := postgres.Open(t.Context(), postgres.Options{URL: c.url, Folder: t.TempDir(), Replica: name, Timeout: 2 * time.Minute})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return New(db, keep)
}

var userColumn = regexp.MustCompile(`\buser\b`)

func (c cluster) Exec(statements string, args ...any) (sql.Result, error) {
	return c.DB.Exec(userColumn.ReplaceAllString(statements, "username"), args...)
}

// BenchmarkPostgresCall is the two writes of a call, alone and among 32 at once. The server waits for its disk.
func BenchmarkPostgresCall(b *testing.B) {
	l := cluster{url: clustertest.NewPostgres(b, "fsync=on").Database(b)}.replica(b, "one", Retention{})
	b.Run("alone", func(b *testing.B) {
		for b.Loop() {
			run(b, l, sample())
		}
	})
	b.Run("together", func(b *testing.B) {
		b.SetParallelism(max(32/runtime.GOMAXPROCS(0), 1))
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				run(b, l, sample())
			}
		})
	})
}
