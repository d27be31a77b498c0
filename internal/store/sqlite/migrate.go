package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
)

// migrations[n] takes the schema from version n to n+1. Released ones never
// change: add another.
var migrations = []string{
	auditSchema + approvalsSchema,
	tokensSchema + sessionsSchema + requestsSchema,
	// How many calls each user has on record, so that pruning need not count them.
	`CREATE TABLE audit_users (user TEXT PRIMARY KEY, calls INTEGER NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO audit_users SELECT user, count(*) FROM audit WHERE kind = 'call' GROUP BY user;
CREATE TRIGGER audit_added AFTER INSERT ON audit WHEN new.kind = 'call' BEGIN
	INSERT INTO audit_users VALUES (new.user, 1) ON CONFLICT DO UPDATE SET calls = calls + 1;
END;
CREATE TRIGGER audit_deleted AFTER DELETE ON audit WHEN old.kind = 'call' BEGIN
	UPDATE audit_users SET calls = calls - 1 WHERE user = old.user;
END;
CREATE TRIGGER audit_emptied AFTER UPDATE OF kind ON audit WHEN old.kind = 'call' BEGIN
	UPDATE audit_users SET calls = calls - 1 WHERE user = old.user;
END;`,
	approvalStatesSchema + grantsSchema,
	hostsSchema,
	sessionTermsSchema,
	`ALTER TABLE sessions ADD e2b TEXT NOT NULL DEFAULT '';`,
}

// migrate runs the steps that the file lacks, all or none.
func (db *DB) migrate(ctx context.Context, steps []string) error {
	const versionQuery = "PRAGMA user_version"
	version, err := db.version(db.sql.QueryRowContext(ctx, versionQuery), len(steps))
	if err != nil || version == len(steps) {
		return err
	}
	if err := db.useWAL(ctx); err != nil {
		return db.failure("set up", err)
	}
	return db.write(ctx, func(tx *sql.Tx) error {
		// Another process may have got here first.
		version, err := db.version(tx.QueryRowContext(ctx, versionQuery), len(steps))
		if err != nil {
			return err
		}
		for _, step := range steps[version:] {
			if _, err := tx.ExecContext(ctx, step); err != nil {
				return err
			}
		}
		_, err = tx.ExecContext(ctx, fmt.Sprintf("%s = %d", versionQuery, len(steps)))
		return err
	})
}

func (db *DB) version(row *sql.Row, newest int) (version int, err error) {
	if err := row.Scan(&version); err != nil {
		return 0, db.failure("open", err)
	}
	if version < 0 || version > newest {
		return 0, hint.With(fmt.Errorf("cannot open %s: it has schema version %d, and this Mitten knows up to %d", db.path, version, newest), "upgrade Mitten, or name another state folder with --state")
	}
	return version, nil
}

// useWAL turns the write-ahead log on, which the file remembers. When two
// processes try at once, SQLite fails one instead of making it wait.
func (db *DB) useWAL(ctx context.Context) error {
	for deadline := time.Now().Add(busyTimeout); ; time.Sleep(2 * time.Millisecond) {
		// A commit writes each page it touched whole, so small pages make it cheaper.
		_, err := db.sql.ExecContext(ctx, "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL")
		if !isBusy(err) || time.Now().After(deadline) {
			return err
		}
	}
}
