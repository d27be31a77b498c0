package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/mitten/mitten/internal/display/hint"
)

const restoreHint = "restore it from a backup, or move it away with its -wal and -shm files to start afresh"

// failure words an error of SQLite or the file system, with the path and a fix.
// Any other error, and nil, it returns as it is.
func (db *DB) failure(verb string, err error) error {
	code := codeOf(err)
	pathError, _ := errors.AsType[*fs.PathError](err)
	if code == 0 && pathError == nil {
		return err
	}
	dir := filepath.Dir(db.path)
	cause, fix := err.Error(), "check that "+dir+" is a folder that this user can write, on a local disk with free space, or name another with --state"
	switch kind := code & 0xff; {
	case kind == codes.SQLITE_FULL, code == codes.SQLITE_IOERR_SHMSIZE, errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		cause, fix = "the disk is full", "free some space in "+dir+", or name another state folder with --state"
	case kind == codes.SQLITE_BUSY:
		cause, fix = fmt.Sprintf("another process has kept it locked for %v", busyTimeout), "end that process, or resume it if it is suspended"
	case kind == codes.SQLITE_CORRUPT, kind == codes.SQLITE_NOTADB:
		cause, fix = "the file is damaged", restoreHint
	case kind == codes.SQLITE_ERROR:
		fix = "if another program changed its tables, restore it from a backup, or move it away to start afresh"
	case pathError != nil:
		cause = pathError.Err.Error()
	}
	return hint.With(fmt.Errorf("cannot %s %s: %s", verb, db.path, cause), "%s", fix)
}

// codeOf returns SQLite's extended result code, or 0 for any other error.
func codeOf(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code()
	}
	return 0
}

func isBusy(err error) bool { return codeOf(err)&0xff == codes.SQLITE_BUSY }
