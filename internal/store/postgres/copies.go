package postgres

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// A session has at most one copy of its own, whose objects it uses: its last archive, or the checkpoint that it last started over from.
const copiesSchema = `
CREATE TABLE copies (
	session    text PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
	created    bigint NOT NULL,
	checkpoint text NOT NULL,
	fence      bigint NOT NULL
);
`

// A Copy is a state of a session's files in the object store: a checkpoint's record, or else an archive.
type Copy struct {
	Created    time.Time
	Checkpoint string
	Archive    Object
}

func setCopy(b *batch, s store.Session, checkpoint string, keys []string) {
	now := time.Now().UnixNano()
	// A write that got no answer may arrive after the next. Under one fence, both have their times from one replica.
	b.exec(`SELECT refuse('fenced') FROM copies WHERE session = $1 AND fence = $2 AND created > $3`, s.ID, s.Fence, now)
	b.exec(`INSERT INTO copies VALUES ($1, $2, $3, $4) ON CONFLICT (session) DO UPDATE SET created = $2, checkpoint = $3, fence = $4`, s.ID, now, checkpoint, s.Fence)
	b.exec(`DELETE FROM object_uses WHERE session = $1`, s.ID)
	useObjects(b, "session", s.ID, keys)
}

// SetCopy replaces the copy of a session that this replica owns. checkpoint is a record, or empty if one of the objects is an archive.
func (db *DB) SetCopy(ctx context.Context, s store.Session, checkpoint string, keys []string) error {
	var b batch
	db.fenceTenure(&b, s)
	setCopy(&b, s, checkpoint, keys)
	return db.send(ctx, &b)
}

// AddRestingSession adds a session with its archive and no owner, whatever the quota. It can fail with [store.ErrNameTaken].
func (db *DB) AddRestingSession(ctx context.Context, s store.Session, keys []string) error {
	var b batch
	b.lock("sessions of", s.User)
	b.exec(`SELECT refuse('name taken') FROM sessions WHERE username = $1 AND name = $2 AND name <> '' AND expires NOT BETWEEN 1 AND $3`,
		s.User, s.Name, time.Now().UnixMilli())
	s.Owner, s.Fence, s.Away = "", 1, store.AwayMoved
	insertSession(&b, s)
	setCopy(&b, s, "", keys)
	return db.send(ctx, &b)
}

// NewestCopy returns a session's own copy, or with orCheckpoint any checkpoint of it that is newer. It can fail with [store.ErrNotFound].
func (db *DB) NewestCopy(ctx context.Context, s store.Session, orCheckpoint bool) (Copy, error) {
	scan := func(r row) (c Copy, err error) {
		var created int64
		err = r.Scan(&created, &c.Checkpoint, &c.Archive.Key, &c.Archive.Sum)
		c.Created = time.Unix(0, created)
		return c, err
	}
	return store.First(query(ctx, db, scan, `
		SELECT created, checkpoint, coalesce(key, ''), coalesce(sum, '') FROM copies
			LEFT JOIN (SELECT key, sum FROM object_uses JOIN objects USING (key) WHERE session = $1 AND layer = '') archive ON true WHERE session = $1
		UNION ALL SELECT created, record, '', '' FROM checkpoints WHERE session = $1 AND username = $2 AND $3
		ORDER BY created DESC LIMIT 1`, s.ID, s.User, orCheckpoint))
}

// SessionsOf lists the ids of the sessions that a replica owns.
func (db *DB) SessionsOf(ctx context.Context, replica string) ([]string, error) {
	return query(ctx, db, column[string], `SELECT id FROM sessions WHERE owner = $1`, replica)
}
