package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/store"
)

// origin is the hash that the first entry ever is chained to.
var origin = strings.Repeat("0", 64)

// Report is what [Log.Verify] found.
type Report struct {
	// Problem is the first break in a chain, and empty if all are whole. The
	// other fields then describe the part before the break.
	Problem string
	// Head is the hash of the last entry, which depends on every one before it.
	// With several chains it is a list of those, with commas.
	Head           string
	Calls, Entries int64
	// Pruned is how many entries have been pruned.
	Pruned int64
	// Unlinked is how many calls lie before a gap that pruning one user left. No
	// hash leads across it, so the head (the given one, if any) does not vouch for them.
	Unlinked int64
	// Oldest is when the first call that is kept began.
	Oldest time.Time
}

// errBroken ends the reading at the first problem.
var errBroken = errors.New("a chain is broken")

// Verify checks every chain. Unless kept is empty, they must also pass through
// that head, from an earlier report. An error means that it could not look.
func (l *Log) Verify(ctx context.Context, kept string) (all Report, _ error) {
	wanted := map[string]bool{}
	for hash := range strings.SplitSeq(strings.ToLower(kept), ",") {
		wanted[hash] = true
	}
	// Every chain starts at the origin, even one that is not there yet.
	delete(wanted, "")
	delete(wanted, origin)
	var heads []string
	err := l.db.ReadChains(ctx, func(c store.Chain) error {
		v := &verifier{wanted: wanted}
		err := v.check(c)
		all.add(v.Report)
		heads = append(heads, v.Head)
		if err != nil || v.Problem == "" {
			return err
		}
		if all.Problem = v.Problem; c.Name() != "" {
			all.Problem = fmt.Sprintf("in the chain of %s, %s", display.Line(c.Name(), maxName), v.Problem)
		}
		return errBroken
	})
	all.Head = cmp.Or(strings.Join(heads, ","), origin)
	switch {
	case errors.Is(err, errBroken):
	case errors.Is(err, store.ErrNoHead):
		all.Problem = err.Error()
	case err != nil:
		return all, err
	case len(wanted) > 0 && all.Pruned > 0:
		all.Problem = "the given head is not in the chain: either the chain was rewritten or cut short, or that entry has been pruned"
	case len(wanted) > 0:
		all.Problem = "the given head is not in the chain: the chain was rewritten or cut short"
	}
	return all, nil
}

func (r *Report) add(chain Report) {
	if chain.Calls > 0 && (r.Calls == 0 || chain.Oldest.Before(r.Oldest)) {
		r.Oldest = chain.Oldest
	}
	r.Calls += chain.Calls
	r.Entries += chain.Entries
	r.Pruned += chain.Pruned
	r.Unlinked += chain.Unlinked
}

// A verifier checks one chain.
type verifier struct {
	Report
	// wanted has the kept hashes that no chain has passed through yet.
	wanted map[string]bool
	// passed says that this one has passed through its own.
	passed bool
	seq    int64
}

func (v *verifier) check(c store.Chain) error {
	start, damaged, err := lastCut(c)
	if err != nil {
		return err
	}
	if damaged != 0 {
		v.Problem = fmt.Sprintf("entry %d was changed", damaged)
		return nil
	}
	v.Pruned = start.Seq
	v.advance(start.Seq, start.Hash)
	if err := c.Walk(v.next); err != nil || v.Problem != "" {
		return err
	}
	switch {
	case v.seq < c.Head().Seq:
		v.Problem = missing(v.seq+1, c.Head().Seq) + " from the end"
	case v.Pruned != start.Seq+start.InGaps:
		v.Problem = fmt.Sprintf("%d entries were pruned, but %d are gone", start.Seq+start.InGaps, v.Pruned)
	case v.seq != c.Head().Seq || v.Head != c.Head().Hash || v.Calls != c.Head().Calls:
		v.Problem = fmt.Sprintf("the chain ends at entry %d, which does not match the head stored with it", v.seq)
	}
	return nil
}

func (v *verifier) next(e store.Entry) bool {
	switch {
	case e.Kind == store.KindGap && e.Seq > v.seq:
		v.Pruned += e.Seq - v.seq
		if !v.passed {
			v.Unlinked = v.Calls
		}
		v.advance(e.Seq, e.Hash)
	case e.Seq > v.seq+1:
		v.Problem = missing(v.seq+1, e.Seq-1)
	case e.Seq <= v.seq || hash(v.Head, e) != e.Hash:
		v.Problem = fmt.Sprintf("entry %d was changed or moved", e.Seq)
	default:
		v.advance(e.Seq, e.Hash)
		v.Entries++
		if e.Kind == store.KindCall {
			if v.Calls++; v.Calls == 1 {
				v.Oldest = time.UnixMicro(e.Time)
			}
		}
	}
	return v.Problem == ""
}

func (v *verifier) advance(seq int64, hash string) {
	v.seq, v.Head = seq, hash
	if v.wanted[hash] {
		delete(v.wanted, hash)
		v.passed = true
	}
}

func missing(first, last int64) string {
	if first == last {
		return fmt.Sprintf("entry %d was removed", first)
	}
	return fmt.Sprintf("entries %d to %d were removed", first, last)
}
