package audit

import (
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store/sqlite"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A logMaker returns an empty trail, and its tables as another program would open them.
type logMaker func(testing.TB, Retention) (*Log, tables)

// tables takes statements in SQLite's spelling.
type tables interface {
	Exec(statements string, args ...any) (sql.Result, error)
	QueryRow(statement string, args ...any) *sql.Row
}

var stores = map[string]logMaker{"sqlite": newSQLiteLog}

func onEachStore(t *testing.T, test func(*testing.T, logMaker)) {
	for name, newLog := range stores {
		t.Run(name, func(t *testing.T) { test(t, newLog) })
	}
}

func newSQLiteLog(t testing.TB, keep Retention) (*Log, tables) {
	dir := t.TempDir()
	db, err := sqlite.Open(dir)
	must(t, err)
	file, err := sql.Open("sqlite", sqlite.Path(dir))
	must(t, err)
	t.Cleanup(func() {
		must(t, file.Close())
		must(t, db.Close())
	})
	return New(db, keep), file
}

func sample() Record {
	return Record{
		ID: rand.Text(), User: "ada", Session: "SESSION", Workspace: "/home/ada/project", Tool: "system:shell",
		Arguments: json.RawMessage(`{"command":"make test && echo <done>"}`), Decision: "allow", DecidedBy: "default",
		Outcome: "ok", ExitCode: new(0), Duration: 12 * time.Millisecond,
	}
}

// run records r as a call that ran.
func run(t testing.TB, l *Log, r Record) {
	outcome := r.Outcome
	must(t, l.Begin(t.Context(), &r))
	r.Outcome = outcome
	must(t, l.End(t.Context(), &r))
}

func list(t testing.TB, l *Log, f Filter) (records []Record) {
	t.Helper()
	must(t, l.List(t.Context(), f, func(r Record) error {
		records = append(records, r)
		return nil
	}))
	return records
}

func verified(t testing.TB, l *Log) Report {
	t.Helper()
	report, err := l.Verify(t.Context(), "")
	if err != nil || report.Problem != "" {
		t.Fatalf("the chain does not verify: %s %v", report.Problem, err)
	}
	return report
}
