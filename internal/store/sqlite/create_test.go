package sqlite

import (
	"errors"
	"os"
	"testing"
)

func TestAFileThatWasCutIsNeverTakenForNew(t *testing.T) {
	dir := t.TempDir()
	db, err := Open(dir)
	succeed(t, err)
	succeed(t, errors.Join(db.WriteChain(t.Context(), addEntry), db.Close()))
	whole, err := os.ReadFile(Path(dir))
	succeed(t, err)
	for _, size := range []int{0, 1, 100, 1024, 4096, len(whole) - 1024, len(whole) - 1} {
		succeed(t, os.WriteFile(Path(dir), whole[:size], 0o600))
		_, err := Open(dir)
		failWith(t, err, Path(dir), "damaged", "backup")
		if left, _ := os.ReadFile(Path(dir)); len(left) != size {
			t.Errorf("a file of %d bytes now has %d", size, len(left))
		}
	}

	succeed(t, os.WriteFile(Path(dir), whole, 0o600))
	db = openIn(t, dir)
	succeed(t, db.WriteChain(t.Context(), addEntry))
	succeed(t, os.Truncate(Path(dir), 0))
	failWith(t, db.WriteChain(t.Context(), addEntry), Path(dir), "cut short")
}

func TestAFirstStartClearsWhatAKilledOneLeft(t *testing.T) {
	dir := t.TempDir()
	for _, suffix := range []string{".new", ".new-journal", "-wal"} {
		succeed(t, os.WriteFile(Path(dir)+suffix, []byte("half"), 0o600))
	}
	db, err := Open(dir)
	succeed(t, err)
	succeed(t, errors.Join(db.WriteChain(t.Context(), addEntry), db.Close()))
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the folder holds %v", left)
	}
}
