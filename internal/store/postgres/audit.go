package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// Chains are numbered from 1 and counted, so that the removal of a whole one shows.
// Each index is partial, so that a write touches only those that will find it. Times are in microseconds.
const auditSchema = `
CREATE TABLE audit_count (id boolean PRIMARY KEY DEFAULT true CHECK (id), chains integer NOT NULL);
INSERT INTO audit_count (chains) VALUES (0);

CREATE TABLE audit_head (
	chain  integer PRIMARY KEY,
	name   text NOT NULL UNIQUE,
	seq    bigint NOT NULL DEFAULT 0,
	hash   text NOT NULL DEFAULT repeat('0', 64),
	calls  bigint NOT NULL DEFAULT 0,
	oldest bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 10);

CREATE TABLE audit (
	seq      bigint NOT NULL,
	call     bigint NOT NULL,
	time     bigint NOT NULL,
	chain    integer NOT NULL,
	kind     text NOT NULL,
	username text COLLATE "C" NOT NULL,
	tool     text COLLATE "C" NOT NULL,
	outcome  text COLLATE "C" NOT NULL,
	body     text NOT NULL,
	hash     text NOT NULL,
	PRIMARY KEY (chain, seq)
);
CREATE INDEX audit_by_time ON audit (time, chain, seq) WHERE kind = 'call';
CREATE INDEX audit_by_user ON audit (username, time, chain, seq) WHERE kind = 'call';
CREATE INDEX audit_by_tool ON audit (tool, time, chain, seq) WHERE kind = 'call';
CREATE INDEX audit_to_drop ON audit (chain, username, time) WHERE kind = 'call';
CREATE INDEX audit_ends ON audit (chain, call) WHERE kind = 'end';
CREATE INDEX audit_failures ON audit (outcome, time, chain, call) WHERE outcome <> '' AND outcome <> 'ok';
CREATE INDEX audit_prunes ON audit (chain, seq) WHERE kind = 'prune';

CREATE TABLE audit_users (chain integer, username text, calls bigint NOT NULL, PRIMARY KEY (chain, username)) WITH (fillfactor = 50);
`

const (
	entryColumns  = "seq, kind, call, time, username, tool, outcome, body, hash"
	selectEntries = "SELECT " + entryColumns + " FROM audit WHERE chain = $1 "
	selectHeads   = "SELECT chain, name, seq, hash, calls, oldest FROM audit_head "

	// pageSize bounds a read, so that none is near the timeout however long the trail.
	pageSize = 512
)

// chainRow is a row of audit_head.
type chainRow struct {
	id   int
	name string
	head store.Head
}

func scanHead(r row) (c chainRow, err error) {
	err = r.Scan(&c.id, &c.name, &c.head.Seq, &c.head.Hash, &c.head.Calls, &c.head.Oldest)
	return c, err
}

// chain is a [store.Chain]. What is written to it is held back, to go with the next read or the commit.
type chain struct {
	chainRow
	db  *DB
	ctx context.Context //nolint:containedctx // The methods of store.Chain take none.
	// tx is nil for a write that has no transaction open, and trusts the head that it remembers.
	tx      *tx
	fences  batch
	entries []store.Entry
}

// errNeedsLock ends such a write, to be run again with the head locked.
var errNeedsLock = errors.New("the audit chain must be locked")

func (c *chain) Name() string         { return c.name }
func (c *chain) Head() *store.Head    { return &c.head }
func (c *chain) Fence(session string) { c.db.fence(&c.fences, session) }

func (c *chain) Insert(e store.Entry) error {
	c.entries = append(c.entries, e)
	return nil
}

// addHeld moves to b what has been held back.
func (c *chain) addHeld(b *batch) {
	b.queued = append(b.queued, c.fences.queued...)
	if len(c.entries) > 0 {
		var seqs, calls, times []int64
		var kinds, users, tools, outcomes, bodies, hashes []string
		for _, e := range c.entries {
			seqs, calls, times = append(seqs, e.Seq), append(calls, e.Call), append(times, e.Time)
			kinds, users, tools = append(kinds, e.Kind), append(users, e.User), append(tools, e.Tool)
			outcomes, bodies, hashes = append(outcomes, e.Outcome), append(bodies, e.Body), append(hashes, e.Hash)
		}
		b.exec(`WITH added AS (
				INSERT INTO audit (chain, `+entryColumns+`) SELECT $1, * FROM
				unnest($2::bigint[], $3::text[], $4::bigint[], $5::bigint[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[]) RETURNING kind, username
			) INSERT INTO audit_users AS u SELECT $1, username, count(*) FROM added WHERE kind = 'call' GROUP BY username
			ON CONFLICT (chain, username) DO UPDATE SET calls = u.calls + excluded.calls`,
			c.id, seqs, kinds, calls, times, users, tools, outcomes, bodies, hashes)
	}
	c.fences, c.entries = batch{}, nil
}

// send makes the chain a querier that sees its own writes.
func (c *chain) send(ctx context.Context, b *batch) error {
	if c.tx == nil {
		return errNeedsLock
	}
	var all batch
	c.addHeld(&all)
	all.queued = append(all.queued, b.queued...)
	return c.tx.send(ctx, &all)
}

func scanEntry(r row) (e store.Entry, err error) {
	err = r.Scan(&e.Seq, &e.Kind, &e.Call, &e.Time, &e.User, &e.Tool, &e.Outcome, &e.Body, &e.Hash)
	return e, err
}

func (c *chain) Walk(visit func(store.Entry) bool) error {
	for from := int64(math.MinInt64); c.ctx.Err() == nil; {
		page, err := query(c.ctx, c, scanEntry, selectEntries+`AND seq >= $2 ORDER BY seq LIMIT $3`, c.id, from, pageSize)
		for _, e := range page {
			if !visit(e) {
				return nil
			}
			from = e.Seq + 1
		}
		if err != nil || len(page) < pageSize {
			return err
		}
	}
	return c.ctx.Err()
}

func (c *chain) LastPrune() (store.Entry, error) {
	last, err := store.First(query(c.ctx, c, scanEntry, selectEntries+`AND kind = 'prune' ORDER BY seq DESC LIMIT 1`, c.id))
	if errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	return last, err
}

func (c *chain) Holds(seq int64, hash string) (bool, error) {
	return store.First(query(c.ctx, c, column[bool], `SELECT EXISTS (SELECT FROM audit WHERE chain = $1 AND seq = $2 AND hash = $3)`, c.id, seq, hash))
}

func (db *DB) ReadChains(ctx context.Context, f func(store.Chain) error) error {
	return db.transaction(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", func(tx *tx) error {
		var b batch
		var heads []chainRow
		var counted []int
		var stray []bool
		collect(&b, &heads, scanHead, selectHeads+`ORDER BY chain`)
		collect(&b, &counted, column[int], `SELECT chains FROM audit_count`)
		collect(&b, &stray, column[bool], `SELECT coalesce(min(chain) < 1 OR max(chain) > (SELECT chains FROM audit_count), false) FROM audit`)
		if err := tx.send(ctx, &b); err != nil {
			return err
		}
		if len(counted) == 0 || stray[0] || len(heads) > counted[0] {
			return noHead("the count of chains is wrong")
		}
		for i := range counted[0] {
			if i >= len(heads) || heads[i].id != i+1 {
				return noHead(fmt.Sprintf("chain %d of %d", i+1, counted[0]))
			}
			if err := f(&chain{chainRow: heads[i], db: db, ctx: ctx, tx: tx}); err != nil {
				return err
			}
		}
		return nil
	})
}

func noHead(which string) error {
	return hint.With(fmt.Errorf("%s: %w", which, store.ErrNoHead), "keep a dump of the database as evidence, and find out who could write to it")
}
