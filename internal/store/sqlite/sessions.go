package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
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

const sessionTermsSchema = `
ALTER TABLE sessions ADD image TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD workdir TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD from_checkpoint INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD env TEXT NOT NULL DEFAULT 'null';
ALTER TABLE sessions ADD labels TEXT NOT NULL DEFAULT 'null';
ALTER TABLE sessions ADD expires INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_expiry ON sessions (expires) WHERE expires > 0;
`

const selectSessions = `SELECT id, user, name, folder, policy, read_only, created, image, workdir, from_checkpoint, env, labels, expires, e2b FROM sessions `

func (db *DB) AddSession(ctx context.Context, s store.Session, most int) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		var count, named int
		err := tx.QueryRow(`SELECT count(*), count(*) FILTER (WHERE name = ?) FROM sessions WHERE user = ? AND expires NOT BETWEEN 1 AND ?`,
			s.Name, s.User, s.Created.UnixMilli()).Scan(&count, &named)
		switch {
		case err != nil:
			return err
		case named > 0 && s.Name != "":
			return store.ErrNameTaken
		case count >= most:
			return store.ErrTooManySessions
		}
		env, _ := json.Marshal(s.Env) // strings always encode
		labels, _ := json.Marshal(s.Labels)
		_, err = tx.Exec(`INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
			s.ID, s.User, s.Name, s.Folder, s.Policy, s.ReadOnly, s.Created.UnixMilli(), s.Image, s.Workdir, s.FromCheckpoint, string(env), string(labels), store.ExpiryColumn(s.Expires), s.E2B)
		return err
	})
}

func (db *DB) SessionByID(ctx context.Context, id string) (store.Session, error) {
	return store.First(query(ctx, db, scanSession, selectSessions+`WHERE id = ?`, id))
}

func (db *DB) SessionByName(ctx context.Context, user, name string) (store.Session, error) {
	return store.First(query(ctx, db, scanSession, selectSessions+`WHERE user = ? AND name = ? ORDER BY rowid DESC`, user, name))
}

func (db *DB) Sessions(ctx context.Context, user string) ([]store.Session, error) {
	return query(ctx, db, scanSession, selectSessions+`WHERE ? IN ('', user) ORDER BY rowid`, user)
}

func (db *DB) ExpiredSessions(ctx context.Context, now time.Time) ([]string, error) {
	return query(ctx, db, column[string], `SELECT id FROM sessions WHERE expires > 0 AND expires <= ?`, now.UnixMilli())
}

func (db *DB) UpdateSession(ctx context.Context, s store.Session) error {
	return db.exec(ctx, `UPDATE sessions SET image = ?, workdir = ?, expires = ?, e2b = ? WHERE id = ?`, s.Image, s.Workdir, store.ExpiryColumn(s.Expires), s.E2B, s.ID)
}

func (db *DB) RemoveSession(ctx context.Context, id string) error {
	return db.exec(ctx, `DELETE FROM requests WHERE session = ?1; DELETE FROM sessions WHERE id = ?1`, id)
}

func scanSession(rows *sql.Rows) (s store.Session, err error) {
	var created, expires int64
	var env, labels []byte
	if err := rows.Scan(&s.ID, &s.User, &s.Name, &s.Folder, &s.Policy, &s.ReadOnly, &created, &s.Image, &s.Workdir, &s.FromCheckpoint, &env, &labels, &expires, &s.E2B); err != nil {
		return s, err
	}
	s.Created, s.Expires = time.UnixMilli(created), store.ExpiryOf(expires)
	return s, errors.Join(json.Unmarshal(env, &s.Env), json.Unmarshal(labels, &s.Labels))
}
