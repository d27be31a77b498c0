package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// create makes the file if there is none. It gets its name only once it has a
// first page, so an empty one is never a start in progress, and always a loss.
func (db *DB) create() (fs.FileInfo, error) {
	if info, err := os.Stat(db.path); !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}
	folder, err := hostfs.LockFolder(filepath.Dir(db.path))
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	// Another process may have got here first.
	if info, err := os.Stat(db.path); !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}
	draft := db.path + ".new"
	// A start that was killed leaves a draft, and SQLite would apply the log of a file that was moved away.
	for _, stale := range []string{draft, draft + "-journal", db.path + "-wal", db.path + "-shm"} {
		if err := os.Remove(stale); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if err := writeDraft(draft); err != nil {
		return nil, err
	}
	if err := os.Rename(draft, db.path); err != nil {
		return nil, err
	}
	return os.Stat(db.path)
}

// writeDraft makes the file private before SQLite sees it. SQLite gives its side files the same mode.
func writeDraft(path string) (err error) {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	draft, name := new(DB), url.URL{Scheme: "file", Path: path}
	if draft.sql, err = sql.Open("sqlite", name.String()); err != nil {
		return err
	}
	return errors.Join(draft.useWAL(context.Background()), draft.sql.Close())
}

// checkSize finds the cuts that SQLite does not: it takes an empty file for a
// new one, and fills up a last page with zeros. Every size of page is a multiple of 512.
func (db *DB) checkSize(verb string, file fs.FileInfo) error {
	if size := file.Size(); file.Mode().IsRegular() && (size == 0 || size%512 != 0) {
		return hint.With(fmt.Errorf("cannot %s %s: the file is damaged, or was cut short at %d bytes", verb, db.path, size), "%s", restoreHint)
	}
	return nil
}
