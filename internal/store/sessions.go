package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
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

// Errors of sessions.
var (
	ErrNameTaken       = errors.New("the name is taken")
	ErrTooManySessions = errors.New("too many sessions")
)

// Session is what it takes to open a server's session again.
type Session struct {
	ID, User, Name string
	// Folder is empty for a workspace that the server made.
	Folder string
	// Policy is the client's own block, as JSON, or empty.
	Policy   string
	ReadOnly bool
	Created  time.Time
}

const selectSessions = `SELECT id, user, name, folder, policy, read_only, created FROM sessions `

// AddSession keeps a new session, unless its user has the most already.
func (db *DB) AddSession(ctx context.Context, s Session, most int) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		var count, named int
		err := tx.QueryRow(`SELECT count(*), count(*) FILTER (WHERE name = ?) FROM sessions WHERE user = ?`, s.Name, s.User).Scan(&count, &named)
		switch {
		case err != nil:
			return err
		case named > 0 && s.Name != "":
			return ErrNameTaken
		case count >= most:
			return ErrTooManySessions
		}
		_, err = tx.Exec(`INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)`, s.ID, s.User, s.Name, s.Folder, s.Policy, s.ReadOnly, s.Created.UnixMilli())
		return err
	})
}

// SessionByID returns a session, or [ErrNotFound].
func (db *DB) SessionByID(ctx context.Context, id string) (Session, error) {
	return first(query(ctx, db, scanSession, selectSessions+`WHERE id = ?`, id))
}

// SessionByName returns one of a user's sessions, or [ErrNotFound].
func (db *DB) SessionByName(ctx context.Context, user, name string) (Session, error) {
	return first(query(ctx, db, scanSession, selectSessions+`WHERE user = ? AND name = ?`, user, name))
}

// Sessions lists a user's, or for "" everyone's, oldest first.
func (db *DB) Sessions(ctx context.Context, user string) ([]Session, error) {
	return query(ctx, db, scanSession, selectSessions+`WHERE ? IN ('', user) ORDER BY rowid`, user)
}

// RemoveSession forgets a session and its requests.
func (db *DB) RemoveSession(ctx context.Context, id string) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		_, err := tx.Exec(`DELETE FROM requests WHERE session = ?1; DELETE FROM sessions WHERE id = ?1`, id)
		return err
	})
}

func scanSession(rows *sql.Rows) (s Session, err error) {
	var created int64
	err = rows.Scan(&s.ID, &s.User, &s.Name, &s.Folder, &s.Policy, &s.ReadOnly, &created)
	s.Created = time.UnixMilli(created)
	return s, err
}
