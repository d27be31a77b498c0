package postgres

import (
	"context"
	"errors"

	"github.com/mitten/mitten/internal/store"
)

// An object stays for as long as a session or a checkpoint uses it. A leftover is a key to look at again: when
// its upload should long have ended, or when one of its uses has gone. So no crash leaves an object unknown.
const objectsSchema = `
CREATE TABLE objects (
	key     text PRIMARY KEY,
	layer   text NOT NULL,
	sum     text NOT NULL,
	bytes   bigint NOT NULL,
	history bigint NOT NULL
);
CREATE INDEX objects_by_layer ON objects (layer) WHERE layer <> '';
CREATE TABLE object_uses (
	key        text NOT NULL REFERENCES objects,
	session    text REFERENCES sessions ON DELETE CASCADE,
	checkpoint text REFERENCES checkpoints ON DELETE CASCADE
);
CREATE INDEX object_uses_by_key ON object_uses (key);
CREATE INDEX object_uses_by_session ON object_uses (session);
CREATE INDEX object_uses_by_checkpoint ON object_uses (checkpoint);
CREATE TABLE leftovers (
	id  bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
	key text NOT NULL,
	due timestamptz NOT NULL
);
CREATE INDEX leftovers_by_due ON leftovers (due);
CREATE INDEX leftovers_by_key ON leftovers (key);
CREATE FUNCTION note_leftover() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO leftovers (key, due) VALUES (OLD.key, now()); RETURN NULL; END $$;
CREATE TRIGGER note_leftover AFTER DELETE ON object_uses FOR EACH ROW EXECUTE FUNCTION note_leftover();
`

// ErrObjectGone says that an object was collected before it could be used.
var ErrObjectGone = errors.New("an object was deleted from the object store before it could be used")

// An Object in the object store is a layer, or with no Layer a session's archive.
type Object struct {
	Key, Layer, Sum string
	Size
}

// Size is what an object takes once unpacked. Bytes leaves out the History.
type Size struct{ Bytes, History int64 }

const selectObjects = `SELECT key, layer, sum, bytes, history FROM objects `

func scanObject(r row) (o Object, err error) {
	err = r.Scan(&o.Key, &o.Layer, &o.Sum, &o.Bytes, &o.History)
	return o, err
}

// BeginUpload comes before the first byte is sent. What is not in use a day later is collected.
func (db *DB) BeginUpload(ctx context.Context, key string) error {
	return exec(ctx, db, `INSERT INTO leftovers (key, due) VALUES ($1, now() + interval '1 day')`, key)
}

// EndUpload notes that an object is whole.
func (db *DB) EndUpload(ctx context.Context, o Object) error {
	var b batch
	b.exec(`SELECT refuse('object gone') WHERE NOT EXISTS (SELECT FROM leftovers WHERE key = $1 AND due > now() + interval '1 hour')`, o.Key)
	b.exec(`INSERT INTO objects VALUES ($1, $2, $3, $4, $5)`, o.Key, o.Layer, o.Sum, o.Bytes, o.History)
	return db.send(ctx, &b)
}

// AbandonUpload has an object collected soon, unless it is in use. A request that was given up may still arrive, so not at once.
func (db *DB) AbandonUpload(ctx context.Context, key string) error {
	return exec(ctx, db, `UPDATE leftovers SET due = now() + interval '1 minute' WHERE key = $1`, key)
}

// LayerObject returns an object that holds a layer, or [store.ErrNotFound].
func (db *DB) LayerObject(ctx context.Context, layer string) (Object, error) {
	return store.First(query(ctx, db, scanObject, selectObjects+`WHERE layer = $1 AND layer <> '' ORDER BY key LIMIT 1`, layer))
}

// useObjects takes distinct keys. user is the column that id goes in.
func useObjects(b *batch, user, id string, keys []string) {
	b.exec(`SELECT refuse('object gone') WHERE (SELECT count(*) FROM (SELECT FROM objects WHERE key = ANY($1) FOR KEY SHARE) held) < $2`, keys, len(keys))
	b.exec(`INSERT INTO object_uses (key, `+user+`) SELECT unnest($1::text[]), $2`, keys, id)
	b.exec(`DELETE FROM leftovers WHERE key = ANY($1) AND due > now() + interval '1 hour'`, keys)
}

// Collect calls remove for up to 100 keys that nothing uses or can come to use, and returns how many it looked at.
// After a failure, they are due again in half a minute.
func (db *DB) Collect(ctx context.Context, remove func(key string) error) (int, error) {
	type leftover struct {
		id  int64
		key string
	}
	scan := func(r row) (l leftover, err error) {
		err = r.Scan(&l.id, &l.key)
		return l, err
	}
	due, err := query(ctx, db, scan, `UPDATE leftovers SET due = now() + interval '30 seconds'
		WHERE id IN (SELECT id FROM leftovers WHERE due <= now() LIMIT 100 FOR UPDATE SKIP LOCKED) RETURNING id, key`)
	for _, l := range due {
		var b batch
		var kept []string
		b.exec(`SELECT FROM objects WHERE key = $1 FOR UPDATE`, l.key) // it waits for a use that is being added
		b.exec(`DELETE FROM objects WHERE key = $1 AND NOT EXISTS (SELECT FROM object_uses WHERE key = $1)`, l.key)
		collect(&b, &kept, column[string], `SELECT key FROM objects WHERE key = $1`, l.key)
		if err = db.send(ctx, &b); err == nil && len(kept) == 0 {
			err = remove(l.key)
		}
		if err == nil {
			err = exec(ctx, db, `DELETE FROM leftovers WHERE id = $1`, l.id)
		}
		if err != nil {
			break
		}
	}
	return len(due), err
}

// usedBy selects the objects of the user $1, but for pulled images, and for the archives of sessions that are on a volume again or among $2.
const usedBy = `FROM objects WHERE (layer = '' OR layer LIKE 'own-%') AND key IN (
	SELECT u.key FROM checkpoints c JOIN object_uses u ON u.checkpoint = c.id WHERE c.username = $1
	UNION SELECT u.key FROM sessions s JOIN object_uses u ON u.session = s.id WHERE s.username = $1 AND s.away <> '' AND s.id NOT IN (SELECT unnest($2::text[])))`

// StoredLayers names the layers that [DB.DiskElsewhere] counts.
func (db *DB) StoredLayers(ctx context.Context, user string) ([]string, error) {
	return query(ctx, db, column[string], `SELECT layer `+usedBy+` AND layer <> ''`, user, []string{})
}
