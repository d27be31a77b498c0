package sqlite

import (
	"bytes"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failWith(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(hint.Text(err), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func openIn(t *testing.T, dir string) *DB {
	t.Helper()
	db, err := Open(dir)
	succeed(t, err)
	t.Cleanup(func() { succeed(t, db.Close()) })
	return db.(*DB)
}

func addEntry(c store.Chain) error {
	c.Head().Seq++
	return c.Insert(store.Entry{Seq: c.Head().Seq, Kind: store.KindCall})
}

func TestTheStateIsPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "odd ?#%41 name")
	db := openIn(t, dir)
	succeed(t, db.WriteChain(t.Context(), addEntry))
	for _, path := range []string{dir, db.path, db.path + "-wal", db.path + "-shm"} {
		info, err := os.Stat(path)
		succeed(t, err)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestManyOpenMigrateAndWriteAtOnce(t *testing.T) {
	for range 10 {
		dir := t.TempDir()
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				db, err := Open(dir)
				if err == nil {
					err = errors.Join(db.WriteChain(t.Context(), addEntry), db.Close())
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		if last, err := openIn(t, dir).LastEntries(t.Context()); last[0] != 8 {
			t.Fatalf("got %d entries and %v, want 8", last, err)
		}
	}
}

// The fixture was written by the first release. Never regenerate it.
func TestVersion1Opens(t *testing.T) {
	dir := t.TempDir()
	succeed(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	db := openIn(t, dir)
	succeed(t, db.WriteChain(t.Context(), addEntry))
	tools, err := db.CalledTools(t.Context())
	if succeed(t, err); !slices.Contains(tools, "system:shell") {
		t.Errorf("the tools on record are %q", tools)
	}
	schema := func(db *DB) (text string) {
		succeed(t, db.sql.QueryRow("SELECT group_concat(sql, ';' ORDER BY name) FROM sqlite_schema").Scan(&text))
		return text
	}
	if old, fresh := schema(db), schema(openIn(t, t.TempDir())); old != fresh {
		t.Errorf("a migration was edited; add one instead\nmigrated: %s\nfresh: %s", old, fresh)
	}
}

func TestMigrationsRunOnceAndWhole(t *testing.T) {
	db := openIn(t, t.TempDir())
	steps := append(slices.Clone(migrations), "CREATE TABLE later (x)")
	failWith(t, db.migrate(t.Context(), append(steps, "nonsense")), "syntax error")
	succeed(t, db.migrate(t.Context(), steps))
	succeed(t, db.migrate(t.Context(), steps))
	_, err := db.sql.Exec("INSERT INTO later VALUES (1)")
	succeed(t, err)
}

func TestAFileWeCannotUseIsLeftUntouched(t *testing.T) {
	newer, damaged := t.TempDir(), t.TempDir()
	file, err := sql.Open("sqlite", Path(newer))
	succeed(t, err)
	_, err = file.Exec("PRAGMA user_version = 99")
	succeed(t, errors.Join(err, file.Close()))
	succeed(t, os.WriteFile(Path(damaged), bytes.Repeat([]byte("text "), 500), 0o600))

	for dir, want := range map[string]string{newer: "schema version 99", damaged: "damaged"} {
		before, _ := os.ReadFile(Path(dir))
		_, err := Open(dir)
		failWith(t, err, Path(dir), want, "hint: ")
		if after, _ := os.ReadFile(Path(dir)); !bytes.Equal(before, after) {
			t.Errorf("the %s file was changed", want)
		}
	}
}

func TestFailuresNameThePathAndAFix(t *testing.T) {
	db := openIn(t, t.TempDir())
	_, err := Open(db.path)
	failWith(t, err, db.path, "not a directory", "--state")

	failWith(t, db.write(t.Context(), func(tx *sql.Tx) error {
		_, err := tx.Exec("PRAGMA max_page_count = 1; CREATE TABLE big AS SELECT zeroblob(100000)")
		return err
	}), db.path, "the disk is full", "free some space")

	succeed(t, os.Remove(db.path))
	failWith(t, db.WriteChain(t.Context(), addEntry), db.path, "moved or removed")
}
