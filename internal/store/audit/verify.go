package audit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// origin is the hash that the first entry ever is chained to.
var origin = strings.Repeat("0", 64)

// Report is what [Log.Verify] found.
type Report struct {
	// Problem is the first break in the chain, and empty if it is whole. The
	// other fields then describe the part before the break.
	Problem string
	// Head is the hash of the last entry, which depends on every one before it.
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

// Verify checks the whole chain. Unless kept is empty, the chain must also pass
// through that head, from an earlier report. An error means that it could not look.
func (l *Log) Verify(ctx context.Context, kept string) (Report, error) {
	v := &verifier{kept: strings.ToLower(kept)}
	err := l.db.ReadChain(ctx, v.check)
	if errors.Is(err, store.ErrNoHead) {
		return Report{Problem: store.ErrNoHead.Error()}, nil
	}
	return v.Report, err
}

type verifier struct {
	Report
	// kept becomes empty once the chain has passed through it.
	kept string
	// passed says that it has.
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
	case v.kept != "" && v.Pruned > 0:
		v.Problem = "the given head is not in the chain: either the chain was rewritten or cut short, or that entry has been pruned"
	case v.kept != "":
		v.Problem = "the given head is not in the chain: the chain was rewritten or cut short"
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
	if hash == v.kept {
		v.kept, v.passed = "", true
	}
}

func missing(first, last int64) string {
	if first == last {
		return fmt.Sprintf("entry %d was removed", first)
	}
	return fmt.Sprintf("entries %d to %d were removed", first, last)
}
