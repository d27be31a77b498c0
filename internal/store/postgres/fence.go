package postgres

import (
	"context"

	"github.com/mitten/mitten/internal/store"
)

// A holder is a replica under one lease.
type holder struct {
	name  string
	fence int64
}

// claimable picks the sessions that any replica may take: all their files are in the object store, and no live replica is fetching them.
const claimable = `(owner IS NULL OR away <> '' AND owner IN (SELECT name FROM replicas WHERE expires <= clock_timestamp()))`

// FenceWith makes the writes that only an owner may make depend on that lease. A process that never calls it is no replica.
func (db *DB) FenceWith(replica string, fence int64) { db.holder.Store(&holder{replica, fence}) }

// fenceLease adds to b what makes it fail with [store.ErrFenced], unless this process's lease holds.
func (db *DB) fenceLease(b *batch) {
	if h := db.holder.Load(); h != nil {
		b.exec(`SELECT refuse('fenced') WHERE NOT EXISTS (SELECT FROM replicas WHERE name = $1 AND fence = $2 AND expires > clock_timestamp())`, h.name, h.fence)
	}
}

// fence is [DB.fenceLease] for the owner of a session. It takes no lock, since every call passes here.
func (db *DB) fence(b *batch, session string) {
	if h := db.holder.Load(); h != nil {
		b.exec(`SELECT refuse('fenced') WHERE NOT EXISTS (SELECT FROM sessions s JOIN replicas r ON r.name = s.owner
			WHERE s.id = $1 AND r.name = $2 AND r.fence = $3 AND r.expires > clock_timestamp())`, session, h.name, h.fence)
	}
}

// fenceRow is [DB.fence] for a change to the session's row, whose owner then stays until the transaction ends.
func (db *DB) fenceRow(b *batch, session string) {
	b.exec(`SELECT FROM sessions WHERE id = $1 FOR NO KEY UPDATE`, session)
	db.fence(b, session)
}

// fenceTenure is [DB.fenceRow] for a write that is wrong if the session has been away and back since s was read.
func (db *DB) fenceTenure(b *batch, s store.Session) {
	db.fenceRow(b, s.ID)
	b.exec(`SELECT refuse('fenced') FROM sessions WHERE id = $1 AND fence <> $2`, s.ID, s.Fence)
}

// ClaimSession makes this replica the owner of a session, if that can be claimed.
func (db *DB) ClaimSession(ctx context.Context, id string) error {
	var b batch
	db.fenceLease(&b)
	b.exec(`UPDATE sessions SET owner = $2, fence = fence + 1, away = coalesce(nullif(away, ''), 'moved') WHERE id = $1 AND `+claimable, id, db.holder.Load().name)
	return db.send(ctx, &b)
}

// SessionArrived notes that a session's files are on this replica's volume.
func (db *DB) SessionArrived(ctx context.Context, s store.Session) error {
	var b batch
	db.fenceTenure(&b, s)
	b.exec(`UPDATE sessions SET away = '' WHERE id = $1`, s.ID)
	return db.send(ctx, &b)
}

// ReleaseSession leaves a session of this replica's with no owner.
func (db *DB) ReleaseSession(ctx context.Context, s store.Session) error {
	var b batch
	db.fenceTenure(&b, s)
	b.exec(`UPDATE sessions SET owner = NULL, fence = fence + 1, away = coalesce(nullif(away, ''), 'moved') WHERE id = $1`, s.ID)
	return db.send(ctx, &b)
}

// CountSessions counts those that a replica owns, but for some.
func (db *DB) CountSessions(ctx context.Context, replica string, except []string) (int, error) {
	return store.First(query(ctx, db, column[int], `SELECT count(*) FROM sessions WHERE owner = $1 AND id NOT IN (SELECT unnest($2::text[]))`, replica, except))
}

// Owners returns the owner, or "", of each session among ids that exists.
func (db *DB) Owners(ctx context.Context, ids []string) (map[string]string, error) {
	pairs, err := query(ctx, db, func(r row) (pair [2]string, err error) {
		err = r.Scan(&pair[0], &pair[1])
		return pair, err
	}, `SELECT id, coalesce(owner, '') FROM sessions WHERE id = ANY($1)`, ids)
	owners := map[string]string{}
	for _, pair := range pairs {
		owners[pair[0]] = pair[1]
	}
	return owners, err
}
