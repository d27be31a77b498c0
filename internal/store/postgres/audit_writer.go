package postgres

import (
	"context"
	"errors"
	"sync"

	"github.com/mitten/mitten/internal/store"
)

// maxGroup bounds the writes that share a commit.
const maxGroup = 256

// auditWriter commits the writes to this process's chain, together with all
// that came while the last commit was on its way.
type auditWriter struct {
	mu      sync.Mutex
	waiting []*chainWrite
	running bool

	// last is the chain as the last commit left it, if known is set. Only the running goroutine uses them.
	last  chainRow
	known bool
}

type chainWrite struct {
	f    func(store.Chain) error
	done chan error
}

func (db *DB) WriteChain(ctx context.Context, f func(store.Chain) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w, write := &db.auditWriter, &chainWrite{f, make(chan error, 1)}
	w.mu.Lock()
	w.waiting = append(w.waiting, write)
	if !w.running {
		w.running = true
		go db.writeGroups(context.WithoutCancel(ctx))
	}
	w.mu.Unlock()
	return <-write.done
}

func (db *DB) writeGroups(ctx context.Context) {
	w := &db.auditWriter
	// After a failure of the database, those that waited meanwhile do not wait as long again.
	var outage error
	for {
		w.mu.Lock()
		size := len(w.waiting)
		if outage == nil {
			size = min(size, maxGroup)
		}
		group := w.waiting[:size:size]
		w.waiting, w.running = w.waiting[size:], size > 0
		w.mu.Unlock()
		if size == 0 {
			return
		} else if outage != nil {
			finish(group, outage)
			outage = nil
		} else {
			outage = db.writeGroup(ctx, group)
		}
	}
}

// writeGroup gives each write its own result, and returns only an outage.
func (db *DB) writeGroup(ctx context.Context, group []*chainWrite) error {
	err := db.commitChain(ctx, func(c store.Chain) error {
		for _, write := range group {
			if err := write.f(c); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case errors.Is(err, store.ErrUnavailable):
		finish(group, err)
		return err
	case err == nil || len(group) == 1:
		finish(group, err)
		return nil
	}
	// One of them was refused, which must not fail the others.
	for i := range group {
		if outage := db.writeGroup(ctx, group[i:i+1]); outage != nil {
			finish(group[i+1:], outage)
			return outage
		}
	}
	return nil
}

func finish(group []*chainWrite, err error) {
	for _, write := range group {
		write.done <- err
	}
}

// commitChain takes one round trip if the head is where this process left it, and f reads no entries.
func (db *DB) commitChain(ctx context.Context, f func(store.Chain) error) (err error) {
	w := &db.auditWriter
	c := &chain{chainRow: w.last, db: db, ctx: ctx}
	if !w.known {
		err = errNeedsLock
	} else if err = f(c); err == nil {
		err = db.send(ctx, c.commit(w.last.head))
	}
	if errors.Is(err, errNeedsLock) {
		c.chainRow, err = db.writeLocked(ctx, db.chainName, f)
	}
	w.last, w.known = c.chainRow, err == nil
	return err
}

// commit is refused unless the head is still at from. So of two writes from one head, only one is ever kept.
func (c *chain) commit(from store.Head) *batch {
	b := new(batch)
	b.exec(`WITH moved AS (
			UPDATE audit_head SET seq = $2, hash = $3, calls = $4, oldest = $5 WHERE chain = $1 AND seq = $6 AND hash = $7 AND calls = $8 RETURNING chain
		) SELECT refuse('head moved') WHERE NOT EXISTS (SELECT FROM moved)`,
		c.id, c.head.Seq, c.head.Hash, c.head.Calls, c.head.Oldest, from.Seq, from.Hash, from.Calls)
	c.addHeld(b)
	return b
}

// writeLocked runs f as the only writer of a chain, which it starts if need be.
func (db *DB) writeLocked(ctx context.Context, name string, f func(store.Chain) error) (after chainRow, err error) {
	err = db.write(ctx, func(tx *tx) error {
		before, err := lockChain(ctx, tx, name)
		if err != nil {
			return err
		}
		c := &chain{chainRow: before, db: db, ctx: ctx, tx: tx}
		if err := f(c); err != nil {
			return err
		}
		after = c.chainRow
		return tx.send(ctx, c.commit(before.head))
	})
	return after, err
}

func lockChain(ctx context.Context, tx *tx, name string) (chainRow, error) {
	const lock = selectHeads + `WHERE name = $1 FOR UPDATE`
	found, err := store.First(query(ctx, tx, scanHead, lock, name))
	if !errors.Is(err, store.ErrNotFound) {
		return found, err
	}
	var b batch
	var started []chainRow
	b.lock("chains")
	b.exec(`WITH counted AS (
			UPDATE audit_count SET chains = chains + 1 WHERE NOT EXISTS (SELECT FROM audit_head WHERE name = $1) RETURNING chains
		) INSERT INTO audit_head (chain, name) SELECT chains, $1 FROM counted`, name)
	collect(&b, &started, scanHead, lock, name)
	if err := tx.send(ctx, &b); err != nil {
		return chainRow{}, err
	} else if len(started) == 0 {
		return chainRow{}, noHead("the count of chains is gone")
	}
	return started[0], nil
}
