package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
)

// Snapshot copies a state folder's database, as it is at one moment, into an empty folder.
// The original keeps its schema version, so that the release which wrote it can still open it.
func Snapshot(ctx context.Context, stateDir, toDir string) error {
	path, err := filepath.Abs(Path(stateDir))
	if err != nil {
		return err
	}
	db := &DB{path: path}
	if db.file, err = os.Stat(path); err != nil {
		return err
	}
	if err := db.checkSize("read", db.file); err != nil {
		return err
	}
	name := url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&_pragma=busy_timeout(30000)"}
	if db.sql, err = sql.Open("sqlite", name.String()); err != nil {
		return db.failure("read", err)
	}
	if _, err = db.version(db.sql.QueryRowContext(ctx, "PRAGMA user_version"), len(migrations)); err == nil {
		_, err = db.sql.ExecContext(ctx, "VACUUM INTO ?", Path(toDir))
		err = db.failure("copy", err)
	}
	return errors.Join(err, db.sql.Close())
}
