package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// A checkpoint outlasts its session, so that is no foreign key.
const checkpointsSchema = `
CREATE TABLE checkpoints (
	id       text PRIMARY KEY,
	username text NOT NULL,
	name     text NOT NULL,
	session  text NOT NULL,
	created  bigint NOT NULL,
	record   text NOT NULL
);
CREATE INDEX checkpoints_by_user ON checkpoints (username, name);
CREATE INDEX checkpoints_by_session ON checkpoints (session);
`

// ErrTooManyCheckpoints is for a user who has the most.
var ErrTooManyCheckpoints = errors.New("too many checkpoints")

// A Checkpoint's Record is all of it, as JSON.
type Checkpoint struct {
	ID, User, Name, Session, Record string
	Created                         time.Time
}

// A reference, in $2, is an id or a name.
const whereCheckpoint = ` WHERE username = $1 AND $2 <> '' AND (id = $2 OR name = $2)`

// AddCheckpoint lists one with the objects of its layers. It fails with [store.ErrNameTaken], [ErrTooManyCheckpoints] or [ErrObjectGone].
func (db *DB) AddCheckpoint(ctx context.Context, c Checkpoint, keys []string, most int) error {
	var b batch
	b.lock("checkpoints of", c.User)
	b.exec(`SELECT CASE WHEN bool_or($2 <> '' AND $2 IN (id, name)) THEN refuse('name taken') WHEN count(*) >= $3 THEN refuse('too many checkpoints') END
		FROM checkpoints WHERE username = $1`, c.User, c.Name, most)
	b.exec(`INSERT INTO checkpoints VALUES ($1, $2, $3, $4, $5, $6)`, c.ID, c.User, c.Name, c.Session, c.Created.UnixNano(), c.Record)
	useObjects(&b, "checkpoint", c.ID, keys)
	return db.send(ctx, &b)
}

// Checkpoints returns the records of a user's, oldest first.
func (db *DB) Checkpoints(ctx context.Context, user string) ([]string, error) {
	return query(ctx, db, column[string], `SELECT record FROM checkpoints WHERE username = $1 ORDER BY created, id COLLATE "C"`, user)
}

// CountCheckpoints is how many a user has.
func (db *DB) CountCheckpoints(ctx context.Context, user string) (int, error) {
	return store.First(query(ctx, db, column[int], `SELECT count(*) FROM checkpoints WHERE username = $1`, user))
}

// Checkpoint returns the record of a user's with an id or a name, or [store.ErrNotFound].
func (db *DB) Checkpoint(ctx context.Context, user, ref string) (string, error) {
	return store.First(query(ctx, db, column[string], `SELECT record FROM checkpoints`+whereCheckpoint, user, ref))
}

// RemoveCheckpoint returns the id of the one that it removed, or [store.ErrNotFound].
func (db *DB) RemoveCheckpoint(ctx context.Context, user, ref string) (string, error) {
	return store.First(query(ctx, db, column[string], `DELETE FROM checkpoints`+whereCheckpoint+` RETURNING id`, user, ref))
}

// ListedCheckpoints returns those of some ids that have not been removed.
func (db *DB) ListedCheckpoints(ctx context.Context, ids []string) ([]string, error) {
	return query(ctx, db, column[string], `SELECT id FROM checkpoints WHERE id = ANY($1)`, ids)
}
