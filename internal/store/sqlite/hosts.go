package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/mitten/mitten/internal/store"
)

const hostsSchema = `
CREATE TABLE hosts (
	workspace TEXT NOT NULL,
	user      TEXT NOT NULL,
	host      TEXT NOT NULL,
	granter   TEXT NOT NULL,
	given     INTEGER NOT NULL,
	PRIMARY KEY (workspace, user, host)
) STRICT, WITHOUT ROWID;
`

func (db *DB) RememberHosts(ctx context.Context, hosts []store.Host) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		for _, h := range hosts {
			var count int
			_, err := tx.Exec(`INSERT OR REPLACE INTO hosts VALUES (?, ?, ?, ?, ?)`, h.Workspace, h.User, h.Host, h.By, h.Given.UnixMilli())
			if err == nil {
				err = tx.QueryRow(`SELECT count(*) FROM hosts WHERE workspace = ? AND user = ?`, h.Workspace, h.User).Scan(&count)
			}
			if err != nil {
				return err
			} else if count > store.MaxHosts {
				return store.ErrTooManyHosts
			}
		}
		return nil
	})
}

func (db *DB) RememberedHosts(ctx context.Context, user, workspace string) ([]store.Host, error) {
	scan := func(rows *sql.Rows) (h store.Host, err error) {
		var given int64
		err = rows.Scan(&h.Workspace, &h.User, &h.Host, &h.By, &given)
		h.Given = time.UnixMilli(given)
		return h, err
	}
	if user == "" && workspace == "" {
		return query(ctx, db, scan, `SELECT * FROM hosts ORDER BY workspace, user, host`)
	}
	list, err := collect(context.WithoutCancel(ctx), db.hostsReader, scan, `SELECT * FROM hosts WHERE workspace = ? AND user = ? ORDER BY host`, workspace, user)
	return list, db.failure("read", err)
}

func (db *DB) ForgetHost(ctx context.Context, h store.Host) error {
	return db.exec(ctx, `DELETE FROM hosts WHERE workspace = ? AND user = ? AND host = ?`, h.Workspace, h.User, h.Host)
}
