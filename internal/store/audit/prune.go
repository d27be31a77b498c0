package audit

import (
	"context"
	"encoding/json"
	"math"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// Retention says which calls to keep. A zero field has its default.
type Retention struct {
	MaxAge time.Duration
	// MaxRecords binds each user alone, in each chain.
	MaxRecords int
}

const (
	defaultMaxAge     = 90 * 24 * time.Hour
	defaultMaxRecords = 1_000_000

	// maxPruned bounds the entries that one call removes, and so how long it
	// holds up the others. A backlog goes over the calls that follow.
	maxPruned = 2048
)

// cut is the body of a prune entry. The newest accounts for all that was ever pruned.
type cut struct {
	// Seq and Hash are of the last entry removed from the start, which the first that remains is chained to.
	Seq  int64  `json:"through"`
	Hash string `json:"hash"`
	// InGaps is how many later entries were removed.
	InGaps int64 `json:"in_gaps,omitempty"`
}

// lastCut returns what has been pruned so far. damaged is the entry that should have said so, or 0.
func lastCut(c store.Chain) (last cut, damaged int64, err error) {
	last.Hash = origin
	prune, err := c.LastPrune()
	if prune.Seq != 0 && json.Unmarshal([]byte(prune.Body), &last) != nil {
		damaged = prune.Seq
	}
	return last, damaged, err
}

// prune removes the calls that are too old, and those that the user of the
// newest has too many. It goes a little further than it must, so that it runs seldom.
func (l *Log) prune(c store.Chain, newest store.Entry) error {
	excess, err := l.excess(c, newest.User)
	if err != nil || excess == 0 && c.Head().Oldest >= l.now().Add(-l.keep.MaxAge).UnixMicro() {
		return err
	}
	return l.remove(c, newest, excess)
}

// PruneOld removes the calls that are too old from the chains that no call prunes,
// such as that of a replica which has gone.
func (l *Log) PruneOld(ctx context.Context) (err error) {
	for more := true; more && err == nil; {
		more = false
		err = l.db.WriteOldChains(ctx, l.now().Add(-l.keep.MaxAge).UnixMicro(), func(c store.Chain) error {
			calls := c.Head().Calls
			err := l.remove(c, store.Entry{Call: math.MaxInt64}, 0)
			more = more || c.Head().Calls < calls
			return err
		})
	}
	return err
}

// remove drops what has expired, and excess calls of the user of the newest, which itself stays.
func (l *Log) remove(c store.Chain, newest store.Entry, excess int64) error {
	now := l.now()
	expiry := now.Add(-l.keep.MaxAge)
	before, _, err := lastCut(c) // verifying reports the damage, whatever is pruned now
	if err != nil {
		return err
	}
	after := before
	if excess > 0 {
		calls, entries, err := c.DropCalls(newest.User, min(excess, maxPruned), newest.Call)
		if err != nil {
			return err
		}
		c.Head().Calls -= calls
		after.InGaps += entries
	}
	if err := trimStart(c, &after, expiry.Add(min(l.keep.MaxAge/20, time.Minute)), newest.Call); err != nil || after == before {
		return err
	}
	// The chain itself says what it has lost, so any other loss shows.
	return link(c, store.Entry{Kind: store.KindPrune, Time: now.UnixMicro(), Body: encode(after)})
}

// excess returns how many of a user's calls should go.
func (l *Log) excess(c store.Chain, user string) (int64, error) {
	most := int64(l.keep.MaxRecords)
	if c.Head().Calls <= most {
		return 0, nil
	}
	calls, err := c.CallsOf(user)
	if err != nil || calls <= most {
		return 0, err
	}
	return calls - most + min(most/20, 128), nil
}

// trimStart removes all that comes before the first call that has not expired, or before the entry newest.
func trimStart(c store.Chain, last *cut, expiry time.Time, newest int64) error {
	removed := 0
	err := c.Walk(func(e store.Entry) bool {
		switch e.Kind {
		case store.KindCall:
			c.Head().Oldest = e.Time
			if e.Seq >= newest || removed >= maxPruned || e.Time >= expiry.UnixMicro() {
				return false
			}
			c.Head().Calls--
		case store.KindPrune:
			// Someone may have kept it as the head of a chain that no longer grows.
			if c.Head().Calls == 0 && e.Time >= expiry.UnixMicro() {
				return false
			}
		case store.KindGap:
			last.InGaps -= e.Seq - last.Seq
		}
		last.Seq, last.Hash, removed = e.Seq, e.Hash, removed+1
		return true
	})
	if err != nil || removed == 0 {
		return err
	}
	return c.DeleteThrough(last.Seq)
}
