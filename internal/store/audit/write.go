package audit

import (
	"context"
	"errors"

	"github.com/mitten/mitten/internal/store"
)

// A write is one entry on its way into the chain.
type write struct {
	log   *Log
	entry store.Entry
	// tried has the entry as each try linked it. One whose commit went unanswered may be in the chain.
	tried []store.Entry
}

func (w *write) add(c store.Chain) error {
	e := w.entry
	if e.Kind == store.KindCall {
		e.Call = c.Head().Seq + 1
		if c.Head().Calls++; c.Head().Calls == 1 {
			c.Head().Oldest = e.Time
		}
	}
	err := link(c, e)
	w.tried = append(w.tried, store.Entry{Seq: c.Head().Seq, Hash: c.Head().Hash})
	if err != nil || e.Kind != store.KindCall {
		return err
	}
	return w.log.prune(c, e)
}

// kept returns the Seq of the try that is in the chain, or 0.
func (w *write) kept(c store.Chain) (int64, error) {
	for _, try := range w.tried {
		if held, err := c.Holds(try.Seq, try.Hash); held || err != nil {
			return try.Seq, err
		}
	}
	return 0, nil
}

// addOnce is add for a write that has failed before.
func (w *write) addOnce(c store.Chain) error {
	if seq, err := w.kept(c); seq != 0 || err != nil {
		return err
	}
	return w.add(c)
}

// writeOrLater records what has happened already, so without the database it can only wait.
func (l *Log) writeOrLater(ctx context.Context, e store.Entry) error {
	w := &write{log: l, entry: e}
	err := l.db.WriteChain(context.WithoutCancel(ctx), w.add)
	if errors.Is(err, store.ErrUnavailable) {
		l.db.Later(func(ctx context.Context) error { return l.db.WriteChain(ctx, w.addOnce) })
	}
	return err
}

// refuseLater records a call that did not run for lack of the database. If its
// beginning was kept after all, that gets an end, or it would seem to run for ever.
func (l *Log) refuseLater(begin *write, r Record, why error) {
	r.Outcome, r.Error = "unavailable", "the call did not run: "+why.Error()
	r.Decision, r.DecidedBy = "deny", "mitten"
	w := &write{log: l}
	l.db.Later(func(ctx context.Context) error {
		return l.db.WriteChain(ctx, func(c store.Chain) (err error) {
			if r.seq, err = begin.kept(c); err != nil {
				return err
			}
			w.entry = l.lastEntry(&r)
			return w.addOnce(c)
		})
	})
}

// link makes e the chain's new head.
func link(c store.Chain, e store.Entry) error {
	e.Seq = c.Head().Seq + 1
	e.Hash = hash(c.Head().Hash, e)
	c.Head().Seq, c.Head().Hash = e.Seq, e.Hash
	return c.Insert(e)
}
