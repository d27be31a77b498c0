package postgres

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/mitten/mitten/internal/store"
)

// attempt tells apart the times that one id was begun, so that a write which comes
// late cannot free the id of a later attempt, and let that run twice.
const requestsSchema = `
CREATE TABLE requests (
	session text NOT NULL,
	seq     bigint NOT NULL,
	id      text NOT NULL,
	hash    text NOT NULL,
	attempt text NOT NULL DEFAULT '',
	reply   bytea,
	PRIMARY KEY (session, seq),
	UNIQUE (session, id)
);
`

type requestKey struct{ session, id string }

// An attempt is a request that this process has begun, or may have.
type attempt struct {
	name string
	// ending is set once the attempt is over, until the database has that.
	ending *batch
}

func (db *DB) BeginRequest(ctx context.Context, r store.Request) (*store.Request, error) {
	key, own := requestKey{r.Session, r.ID}, &attempt{name: rand.Text()}
	// A retry may be quicker than the backlog.
	if last, ok := db.attempts.Load(key); ok && last.(*attempt).ending != nil {
		if err := db.sendEnding(ctx, key, last.(*attempt)); err != nil {
			return nil, err
		}
	}
	var b batch
	var earlier []*store.Request
	db.fence(&b, r.Session)
	b.lock("requests of", r.Session)
	collect(&b, &earlier, func(found row) (*store.Request, error) {
		return &r, found.Scan(&r.Hash, &r.Ended, &r.Reply)
	}, `WITH added AS (
			INSERT INTO requests (session, seq, id, hash, attempt) SELECT $1, coalesce(max(seq), 0) + 1, $2, $3, $4 FROM requests WHERE session = $1
			ON CONFLICT (session, id) DO NOTHING RETURNING seq
		), emptied AS (
			UPDATE requests SET reply = '' WHERE session = $1 AND seq = (SELECT seq - $5 FROM added) AND reply IS NOT NULL
		), dropped AS (
			DELETE FROM requests WHERE session = $1 AND seq = (SELECT seq - $6 FROM added)
		) SELECT hash, reply IS NOT NULL, reply FROM requests WHERE session = $1 AND id = $2`,
		r.Session, r.ID, r.Hash, own.name, store.KeptReplies, store.KeptIDs)
	switch err := db.send(ctx, &b); {
	case errors.Is(err, store.ErrUnavailable):
		// It will not run, yet its id may have been written.
		own.ending = forgetting(key, own.name)
		db.attempts.Store(key, own)
		db.Later(func(ctx context.Context) error { return db.sendEnding(ctx, key, own) })
		return nil, err
	case err != nil:
		return nil, err
	case len(earlier) > 0:
		return earlier[0], nil
	}
	db.attempts.Store(key, own)
	return nil, nil
}

func (db *DB) EndRequest(ctx context.Context, session, id string, reply []byte) error {
	return db.endAttempt(ctx, requestKey{session, id}, func(_ requestKey, name string) *batch {
		b := new(batch)
		b.exec(`UPDATE requests SET reply = $4 WHERE session = $1 AND id = $2 AND attempt = $3 AND reply IS NULL`, session, id, name, reply)
		return b
	})
}

func (db *DB) ForgetRequest(ctx context.Context, session, id string) error {
	return db.endAttempt(ctx, requestKey{session, id}, forgetting)
}

func forgetting(key requestKey, name string) *batch {
	b := new(batch)
	b.lock("requests of", key.session) // the statement that began it may still be running
	b.exec(`DELETE FROM requests WHERE session = $1 AND id = $2 AND attempt = $3`, key.session, key.id, name)
	return b
}

func (db *DB) endAttempt(ctx context.Context, key requestKey, ending func(requestKey, string) *batch) error {
	begun, ok := db.attempts.Load(key)
	if !ok {
		return errors.New("this process has not begun that request")
	}
	over := &attempt{ending: ending(key, begun.(*attempt).name)}
	db.attempts.Store(key, over)
	err := db.sendEnding(ctx, key, over)
	if errors.Is(err, store.ErrUnavailable) {
		db.Later(func(ctx context.Context) error { return db.sendEnding(ctx, key, over) })
	}
	return err
}

func (db *DB) sendEnding(ctx context.Context, key requestKey, over *attempt) error {
	err := db.send(context.WithoutCancel(ctx), over.ending)
	if !errors.Is(err, store.ErrUnavailable) {
		db.attempts.CompareAndDelete(key, over)
	}
	return err
}
