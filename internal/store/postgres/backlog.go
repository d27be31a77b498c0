package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/store"
)

const (
	// maxBacklog is seldom near: without the database no call starts, so only those that were running add to it.
	maxBacklog = 100_000
	retryEvery = 250 * time.Millisecond
)

// A backlog holds, in memory, the writes that wait for the database to come back.
type backlog struct {
	flushing sync.Mutex

	mu     sync.Mutex
	writes []func(context.Context) error
	timer  *time.Timer
	closed bool
	// lost counts the writes that found no room, or failed for another reason.
	lost int
}

// Later runs write until it no longer fails with [store.ErrUnavailable], or the store is closed.
func (db *DB) Later(write func(context.Context) error) {
	b := &db.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.writes) >= maxBacklog {
		b.lost++
		return
	}
	b.writes = append(b.writes, write)
	b.schedule()
}

// execOrLater is for a statement that does no harm if it runs twice, or late.
func (db *DB) execOrLater(ctx context.Context, statement string, args ...any) error {
	err := exec(ctx, db, statement, args...)
	if errors.Is(err, store.ErrUnavailable) {
		db.Later(func(ctx context.Context) error { return exec(ctx, db, statement, args...) })
	}
	return err
}

// schedule needs b.mu.
func (b *backlog) schedule() {
	if b.timer != nil || b.closed || len(b.writes) == 0 {
		return
	}
	b.timer = time.AfterFunc(retryEvery, func() {
		b.flush()
		b.mu.Lock()
		defer b.mu.Unlock()
		b.timer = nil
		b.schedule()
	})
}

// flush stops at the first write that finds the database still away.
func (b *backlog) flush() {
	b.flushing.Lock()
	defer b.flushing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.writes) > 0 {
		write := b.writes[0]
		b.mu.Unlock()
		err := write(context.Background())
		b.mu.Lock()
		if errors.Is(err, store.ErrUnavailable) {
			return
		} else if err != nil {
			b.lost++
		}
		b.writes[0], b.writes = nil, b.writes[1:]
	}
}

func (b *backlog) close() error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.flush()
	b.mu.Lock()
	defer b.mu.Unlock()
	if lost := b.lost + len(b.writes); lost > 0 {
		return fmt.Errorf("%w: %d outcomes of calls were never written to it", store.ErrUnavailable, lost)
	}
	return nil
}
