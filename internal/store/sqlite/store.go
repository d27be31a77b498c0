// Package sqlite is the [store.Store] in one SQLite file. It holds all the SQL.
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
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// busyTimeout is how long to wait for another process's write.
const busyTimeout = 30 * time.Second

// DB is an open state file. It is safe for concurrent use.
type DB struct {
	sql  *sql.DB
	path string
	file fs.FileInfo
	// turn queues this process's writers, which SQLite would make sleep and retry.
	turn        chan struct{}
	auditWriter auditWriter
	// folder is locked during a write that nobody waits for. It is opened by the first, and goes with the turn.
	folder *os.File

	// hostsReader is one connection for the read that every call makes, which would otherwise grow the pool while the turn is taken.
	hostsReader *sql.DB
}

// Path returns where the state file of a state folder is.
func Path(stateDir string) string { return filepath.Join(stateDir, "state.db") }

// Open opens the state file in stateDir. It creates both if need be, and brings
// an older file up to date.
func Open(stateDir string) (store.Store, error) {
	if stateDir == "" {
		return nil, hint.With(errors.New("there is no state folder, since this user has no home folder"), "name one with --state DIR")
	}
	path, err := filepath.Abs(Path(stateDir))
	if err != nil {
		return nil, err
	}
	db := &DB{path: path, turn: make(chan struct{}, 1)}
	if db.file, err = db.create(); err != nil {
		return nil, db.failure("open", err)
	}
	if err := db.checkSize("open", db.file); err != nil {
		return nil, err
	}
	options := url.Values{"mode": {"rw"}, "_txlock": {"immediate"}, "_pragma": {
		fmt.Sprintf("busy_timeout(%d)", busyTimeout.Milliseconds()),
		// A commit then outlives the process without waiting for the disk.
		"synchronous(NORMAL)",
		// Each checkpoint waits for the disk twice, so take one every 4 MiB.
		"wal_autocheckpoint(4000)",
		// A slow reader makes the log grow; this shrinks it again.
		"journal_size_limit(16777216)",
	}}
	name := url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}
	if db.sql, err = sql.Open("sqlite", name.String()); err != nil {
		return nil, db.failure("open", err)
	}
	if err := db.migrate(context.Background(), migrations); err != nil {
		db.sql.Close()
		return nil, err
	}
	db.hostsReader, _ = sql.Open("sqlite", name.String()) // it took this name above, and connects on first use
	db.hostsReader.SetMaxOpenConns(1)
	return db, nil
}

// Shared is nil, since created tools, pins and logins are files beside this one.
func (db *DB) Shared() store.Shared { return nil }

// Close waits for a write in progress, and closes the file.
func (db *DB) Close() error {
	db.turn <- struct{}{}
	defer func() { <-db.turn }()
	db.auditWriter.close()
	_ = db.folder.Close()      // it may be nil
	_ = db.hostsReader.Close() // it has written nothing
	return db.failure("close", db.sql.Close())
}

// write runs f in a transaction that no other writer, in any process, overlaps.
// It commits unless f fails. An error of f's own comes back unchanged.
func (db *DB) write(ctx context.Context, f func(*sql.Tx) error) error {
	err := db.inTurn(ctx, func() error {
		tx, err := db.sql.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // It only matters when there is another error to report.
		if err := f(tx); err != nil {
			return err
		}
		return tx.Commit()
	})
	// The end of ctx rolls a transaction back, which is no failure of the database's.
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// inTurn runs f as this process's only writer.
func (db *DB) inTurn(ctx context.Context, f func() error) error {
	select {
	case db.turn <- struct{}{}:
		defer func() { <-db.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return db.checked(f)
}

// tryTurn takes the turn if it is free.
func (db *DB) tryTurn() bool {
	select {
	case db.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// checked runs a write, unless the file has gone or been cut.
func (db *DB) checked(f func() error) error {
	// SQLite would go on writing to a file that nobody can read any more.
	now, err := os.Stat(db.path)
	if err != nil || !os.SameFile(now, db.file) {
		return hint.With(fmt.Errorf("cannot write to %s: it was moved or removed while in use", db.path), "put it back, or restart Mitten")
	}
	if err := db.checkSize("write to", now); err != nil {
		return err
	}
	return db.failure("write to", f())
}
