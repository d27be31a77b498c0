package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/mitten/mitten/internal/store"
)

const sessionsSchema = `
CREATE TABLE sessions (
	id        TEXT PRIMARY KEY,
	user      TEXT NOT NULL,
	name      TEXT NOT NULL,
	folder    TEXT NOT NULL,
	policy    TEXT NOT NULL,
	read_only INTEGER NOT NULL,
	created   INTEGER NOT NULL
) STRICT;
CREATE INDEX sessions_by_user ON sessions (user, name);
`

const selectSessions = `SELECT id, user, name, folder, policy, read_only, created FROM sessions `

func (db *DB) AddSession(ctx context.Context, s store.Session, most int) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		var count, named int
		err := tx.QueryRow(`SELECT count(*), count(*) FILTER (WHERE name = ?) FROM sessions WHERE user = ?`, s.Name, s.User).Scan(&count, &named)
		switch {
		case err != nil:
			return err
		case named > 0 && s.Name != "":
			return store.ErrNameTaken
		case count >= most:
			return store.ErrTooManySessions
		}
		_, err = tx.Exec(`INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)`, s.ID, s.User, s.Name, s.Folder, s.Policy, s.ReadOnly, s.Created.UnixMilli())
		return err
	})
}

func (db *DB) SessionByID(ctx context.Context, id string) (store.Session, error) {
	return first(query(ctx, db, scanSession, selectSessions+`WHERE id = ?`, id))
}

func (db *DB) SessionByName(ctx context.Context, user, name string) (store.Session, error) {
	return first(query(ctx, db, scanSession, selectSessions+`WHERE user = ? AND name = ?`, user, name))
}

func (db *DB) Sessions(ctx context.Context, user string) ([]store.Session, error) {
	return query(ctx, db, scanSession, selectSessions+`WHERE ? IN ('', user) ORDER BY rowid`, user)
}

func (db *DB) RemoveSession(ctx context.Context, id string) error {
	return db.exec(ctx, `DELETE FROM requests WHERE session = ?1; DELETE FROM sessions WHERE id = ?1`, id)
}

func scanSession(rows *sql.Rows) (s store.Session, err error) {
	var created int64
	err = rows.Scan(&s.ID, &s.User, &s.Name, &s.Folder, &s.Policy, &s.ReadOnly, &created)
	s.Created = time.UnixMilli(created)
	return s, err
}
