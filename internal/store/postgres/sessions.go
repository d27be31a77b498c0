package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// JSON is kept as text, since jsonb refuses \u0000.
const sessionsSchema = `
CREATE TABLE sessions (
	id              text PRIMARY KEY,
	username        text NOT NULL,
	name            text NOT NULL,
	folder          text NOT NULL,
	policy          text NOT NULL,
	read_only       boolean NOT NULL,
	created         bigint NOT NULL,
	image           text NOT NULL,
	workdir         text NOT NULL,
	from_checkpoint boolean NOT NULL,
	env             text NOT NULL,
	labels          text NOT NULL,
	expires         bigint NOT NULL,
	e2b             text NOT NULL,
	owner           text REFERENCES replicas,
	fence           bigint NOT NULL,
	away            text NOT NULL,
	added           bigint GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX sessions_by_user ON sessions (username, name);
CREATE INDEX sessions_by_owner ON sessions (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX sessions_by_expiry ON sessions (expires) WHERE expires > 0;
`

const (
	sessionColumns = `id, username, name, folder, policy, read_only, created, image, workdir, from_checkpoint, env, labels, expires, e2b, fence, away`
	selectSessions = `SELECT ` + sessionColumns + `, coalesce(owner, '') FROM sessions `
)

func (db *DB) AddSession(ctx context.Context, s store.Session, most int) error {
	var b batch
	b.lock("sessions of", s.User)
	db.fenceLease(&b)
	b.exec(`SELECT CASE WHEN bool_or(name = $2 AND name <> '') THEN refuse('name taken') WHEN count(*) >= $4 THEN refuse('too many sessions') END
		FROM sessions WHERE username = $1 AND expires NOT BETWEEN 1 AND $3`, s.User, s.Name, s.Created.UnixMilli(), most)
	insertSession(&b, s)
	return db.send(ctx, &b)
}

func insertSession(b *batch, s store.Session) {
	env, _ := json.Marshal(s.Env) // strings always encode
	labels, _ := json.Marshal(s.Labels)
	b.exec(`INSERT INTO sessions (`+sessionColumns+`, owner) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, nullif($17, ''))`,
		s.ID, s.User, s.Name, s.Folder, s.Policy, s.ReadOnly, s.Created.UnixMilli(), s.Image, s.Workdir, s.FromCheckpoint, string(env), string(labels), store.ExpiryColumn(s.Expires), s.E2B,
		s.Fence, s.Away, s.Owner)
}

func (db *DB) SessionByID(ctx context.Context, id string) (store.Session, error) {
	return store.First(query(ctx, db, scanSession, selectSessions+`WHERE id = $1`, id))
}

func (db *DB) SessionByName(ctx context.Context, user, name string) (store.Session, error) {
	return store.First(query(ctx, db, scanSession, selectSessions+`WHERE username = $1 AND name = $2 ORDER BY added DESC LIMIT 1`, user, name))
}

func (db *DB) Sessions(ctx context.Context, user string) ([]store.Session, error) {
	if user == "" {
		return query(ctx, db, scanSession, selectSessions+`ORDER BY added`)
	}
	return query(ctx, db, scanSession, selectSessions+`WHERE username = $1 ORDER BY added`, user)
}

// ExpiredSessions lists for a replica only those that it could close.
func (db *DB) ExpiredSessions(ctx context.Context, now time.Time) ([]string, error) {
	if h := db.holder.Load(); h != nil {
		return query(ctx, db, column[string], `SELECT id FROM sessions WHERE expires > 0 AND expires <= $1 AND (owner = $2 OR `+claimable+`)`, now.UnixMilli(), h.name)
	}
	return query(ctx, db, column[string], `SELECT id FROM sessions WHERE expires > 0 AND expires <= $1`, now.UnixMilli())
}

func (db *DB) UpdateSession(ctx context.Context, s store.Session) error {
	var b batch
	db.fenceRow(&b, s.ID)
	b.exec(`UPDATE sessions SET image = $1, workdir = $2, expires = $3, e2b = $4 WHERE id = $5`, s.Image, s.Workdir, store.ExpiryColumn(s.Expires), s.E2B, s.ID)
	return db.send(ctx, &b)
}

func (db *DB) RemoveSession(ctx context.Context, id string) error {
	var b batch
	db.fenceRow(&b, id)
	b.exec(`DELETE FROM sessions WHERE id = $1`, id)
	b.exec(`DELETE FROM requests WHERE session = $1`, id)
	err := db.send(ctx, &b)
	if errors.Is(err, store.ErrFenced) {
		if _, missing := db.SessionByID(ctx, id); errors.Is(missing, store.ErrNotFound) {
			return nil // another close was quicker
		}
	}
	return err
}

func scanSession(r row) (s store.Session, err error) {
	var created, expires int64
	var env, labels string
	if err := r.Scan(&s.ID, &s.User, &s.Name, &s.Folder, &s.Policy, &s.ReadOnly, &created, &s.Image, &s.Workdir, &s.FromCheckpoint, &env, &labels, &expires, &s.E2B,
		&s.Fence, &s.Away, &s.Owner); err != nil {
		return s, err
	}
	s.Created, s.Expires = time.UnixMilli(created), store.ExpiryOf(expires)
	return s, errors.Join(json.Unmarshal([]byte(env), &s.Env), json.Unmarshal([]byte(labels), &s.Labels))
}
