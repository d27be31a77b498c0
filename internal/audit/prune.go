package audit

import (
	"time"

	"github.com/mitten/mitten/internal/store"
)

// Retention says which calls to keep. A zero field has its default.
type Retention struct {
	MaxAge     time.Duration
	MaxRecords int
}

const (
	defaultMaxAge     = 90 * 24 * time.Hour
	defaultMaxRecords = 1_000_000

	// maxPruned bounds the entries that one call removes, and so how long it
	// holds up the others. A backlog goes over the calls that follow.
	maxPruned = 2048
)

// cut is the body of a prune entry: the last entry removed, which the first
// that remains is chained to.
type cut struct {
	Seq  int64  `json:"through"`
	Hash string `json:"hash"`
}

// prune removes the oldest entries once a limit is passed, up to the entry
// newest. It goes a little further than it must, so that it runs seldom.
func (l *Log) prune(c *store.Chain, newest int64) error {
	now := l.now()
	expiry, most := now.Add(-l.keep.MaxAge), int64(l.keep.MaxRecords)
	if c.Head.Calls <= most && c.Head.Oldest >= expiry.UnixMicro() {
		return nil
	}
	if c.Head.Calls > most {
		most -= min(most/20, 128)
	}
	expiry = expiry.Add(min(l.keep.MaxAge/20, time.Minute))

	var last cut
	removed := 0
	err := c.Walk(func(e store.Entry) bool {
		isCall := e.Kind == store.KindCall
		if isCall {
			c.Head.Oldest = e.Time
		}
		if e.Seq >= newest || isCall && (removed >= maxPruned || c.Head.Calls <= most && e.Time >= expiry.UnixMicro()) {
			return false
		}
		if isCall {
			c.Head.Calls--
		}
		last, removed = cut{e.Seq, e.Hash}, removed+1
		return true
	})
	if err != nil || removed == 0 {
		return err
	}
	if err := c.DeleteThrough(last.Seq); err != nil {
		return err
	}
	// The chain itself says where it now starts, so any other loss there shows.
	return link(c, store.Entry{Kind: store.KindPrune, Time: now.UnixMicro(), Body: encode(last)})
}
