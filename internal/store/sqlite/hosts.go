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

const selectHosts = `SELECT * FROM hosts WHERE workspace = ? AND user = ? ORDER BY host`

func scanHost(rows *sql.Rows) (h store.Host, err error) {
	var given int64
	err = rows.Scan(&h.Workspace, &h.User, &h.Host, &h.By, &given)
	h.Given = time.UnixMilli(given)
	return h, err
}

func (db *DB) RememberedHosts(ctx context.Context, user, workspace string) ([]store.Host, error) {
	if user == "" && workspace == "" {
		return query(ctx, db, scanHost, `SELECT * FROM hosts ORDER BY workspace, user, host`)
	}
	if list, ok := db.hostsByWriter(user, workspace); ok {
		return list, nil
	}
	list, err := collect(context.WithoutCancel(ctx), db.hostsReader, scanHost, selectHosts, workspace, user)
	return list, db.failure("read", err)
}

// hostsByWriter asks the audit trail's connection, if that is free. Any other must read its pages again after each call.
func (db *DB) hostsByWriter(user, workspace string) (_ []store.Host, ok bool) {
	if !db.tryTurn() {
		return nil, false
	}
	defer func() { <-db.turn }()
	if db.auditWriter.conn == nil {
		return nil, false
	}
	rows, err := db.auditWriter.selectHosts.Query(workspace, user)
	if err != nil {
		return nil, false
	}
	list, err := scanAll(rows, scanHost)
	return list, err == nil
}

func (db *DB) ForgetHost(ctx context.Context, h store.Host) error {
	return db.exec(ctx, `DELETE FROM hosts WHERE workspace = ? AND user = ? AND host = ?`, h.Workspace, h.User, h.Host)
}
