package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// Fences come from a sequence, so that one never returns after its replica was forgotten.
const replicasSchema = `
CREATE SEQUENCE fences;
CREATE TABLE replicas (
	name         text PRIMARY KEY,
	volume       text NOT NULL UNIQUE,
	address      text NOT NULL DEFAULT '',
	key          bytea NOT NULL DEFAULT '',
	proof        text NOT NULL DEFAULT '',
	fence        bigint NOT NULL DEFAULT 0,
	expires      timestamptz NOT NULL DEFAULT now(),
	leaving      boolean NOT NULL DEFAULT false,
	sessions     integer NOT NULL DEFAULT 0,
	max_sessions integer NOT NULL DEFAULT 0,
	memory       double precision NOT NULL DEFAULT 0,
	descriptors  double precision NOT NULL DEFAULT 0,
	disk         double precision NOT NULL DEFAULT 0
);
`

const (
	replicaColumns = `name, volume, address, key, fence, expires, expires > clock_timestamp(), leaving, max_sessions, memory, descriptors, disk`
	selectReplicas = `SELECT ` + replicaColumns + `, sessions FROM replicas `
	countOwned     = `(SELECT count(*) FROM sessions WHERE owner = replicas.name)`
	// A session that had yet to arrive has lost nothing more.
	disown = `UPDATE sessions SET owner = NULL, fence = fence + 1, away = coalesce(nullif(away, ''), 'lost') WHERE owner = $1 RETURNING id`
)

func scanReplica(from row) (r store.Replica, err error) {
	err = from.Scan(&r.Name, &r.Volume, &r.Address, &r.Key, &r.Fence, &r.Expires, &r.Live, &r.Leaving, &r.MaxSessions, &r.Memory, &r.Descriptors, &r.Disk, &r.Sessions)
	return r, err
}

// Replica returns one, or [store.ErrNotFound].
func (db *DB) Replica(ctx context.Context, name string) (store.Replica, error) {
	return store.First(query(ctx, db, scanReplica, selectReplicas+`WHERE name = $1`, name))
}

// Replicas lists them by name, each with the room of its last renewal.
func (db *DB) Replicas(ctx context.Context) ([]store.Replica, error) {
	return query(ctx, db, scanReplica, selectReplicas+`ORDER BY name`)
}

// ReplicasCounted is [DB.Replicas] with their sessions counted now, which takes longer.
func (db *DB) ReplicasCounted(ctx context.Context) ([]store.Replica, error) {
	return query(ctx, db, scanReplica, `SELECT `+replicaColumns+`, `+countOwned+` FROM replicas ORDER BY name`)
}

// HeldError says that another process has a replica's lease.
type HeldError struct{ store.Replica }

func (e *HeldError) Error() string {
	return fmt.Sprintf("the process at %s holds the lease of replica %s", e.Address, e.Name)
}

// AcquireLease begins a lease for r, and returns its fence. One that still holds gives way only to its own key, or for a
// process that is starting to its own proof. If the name had another volume, its sessions lose their owner, and lost counts them.
// Only a process that is starting may take the name from another: an earlier one would bring back older files.
func (db *DB) AcquireLease(ctx context.Context, r store.Replica, length time.Duration, proof string, starting bool) (fence int64, lost int, err error) {
	err = db.write(ctx, func(tx *tx) error {
		var b batch
		var rows []store.Replica
		var proven []bool
		b.lock("replicas")
		collect(&b, &rows, scanReplica, selectReplicas+`WHERE name = $1 OR volume = $2 ORDER BY name = $1 FOR UPDATE`, r.Name, r.Volume)
		collect(&b, &proven, column[bool], `SELECT true FROM replicas WHERE name = $1 AND volume = $2 AND proof = $3 AND proof <> ''`, r.Name, r.Volume, proof)
		if err := tx.send(ctx, &b); err != nil {
			return err
		}
		b = batch{}
		var disowned []string
		for _, old := range rows {
			switch {
			case old.Name != r.Name:
				return hint.With(fmt.Errorf("this state folder is replica %s's, or a copy of it", old.Name), "set cluster.name to that, or give %s an empty state folder", r.Name)
			case old.Live && !bytes.Equal(old.Key, r.Key) && (!starting || len(proven) == 0):
				return &HeldError{old}
			case !starting && !bytes.Equal(old.Key, r.Key):
				return hint.With(fmt.Errorf("a later process, at %s, has taken the place of replica %s", old.Address, r.Name), "stop this one")
			case old.Volume != r.Volume:
				collect(&b, &disowned, column[string], disown, r.Name)
			}
		}
		var fences []int64
		collect(&b, &fences, column[int64], `INSERT INTO replicas (name, volume, address, key, proof, fence, expires)
			VALUES ($1, $2, $3, $4, $5, nextval('fences'), clock_timestamp() + $6)
			ON CONFLICT (name) DO UPDATE SET volume = $2, address = $3, key = $4, proof = $5, fence = excluded.fence, expires = excluded.expires
			RETURNING fence`, r.Name, r.Volume, r.Address, r.Key, proof, length)
		err := tx.send(ctx, &b)
		fence, err = store.First(fences, err)
		lost = len(disowned)
		return err
	})
	return fence, lost, err
}

// RenewLease extends the lease with r's fence, keeps r's room, and counts its sessions. One that has ended gives [store.ErrFenced].
func (db *DB) RenewLease(ctx context.Context, r store.Replica, length time.Duration) (sessions int, err error) {
	sessions, err = store.First(query(ctx, db, column[int], `UPDATE replicas
		SET expires = clock_timestamp() + $3, leaving = $4, max_sessions = $5, memory = $6, descriptors = $7, disk = $8, sessions = `+countOwned+`
		WHERE name = $1 AND fence = $2 AND expires > clock_timestamp() RETURNING sessions`,
		r.Name, r.Fence, length, r.Leaving, r.MaxSessions, r.Memory, r.Descriptors, r.Disk))
	if errors.Is(err, store.ErrNotFound) {
		return 0, store.ErrFenced
	}
	return sessions, err
}

// EndLease ends the lease with r's fence now.
func (db *DB) EndLease(ctx context.Context, r store.Replica) error {
	return exec(ctx, db, `UPDATE replicas SET expires = least(expires, clock_timestamp()) WHERE name = $1 AND fence = $2`, r.Name, r.Fence)
}

// ForgetReplica removes a replica that has no lease, or gives a [HeldError]. Its sessions lose their owner, and lost counts them.
func (db *DB) ForgetReplica(ctx context.Context, name string) (lost int, err error) {
	err = db.write(ctx, func(tx *tx) error {
		old, err := store.First(query(ctx, tx, scanReplica, selectReplicas+`WHERE name = $1 FOR UPDATE`, name))
		if err != nil {
			return err
		} else if old.Live {
			return &HeldError{old}
		}
		disowned, err := query(ctx, tx, column[string], disown, name)
		if lost = len(disowned); err != nil {
			return err
		}
		return exec(ctx, tx, `DELETE FROM replicas WHERE name = $1`, name)
	})
	return lost, err
}
