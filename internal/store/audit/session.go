package audit

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/mitten/mitten/internal/store"
)

// SessionClosed records the end of r's session, as a call of session:close.
func (l *Log) SessionClosed(ctx context.Context, r Record, why string) error {
	return l.writeOrLater(ctx, l.event(r, "session:close", map[string]string{"reason": why}))
}

// Event records what is no tool's work, as a call of that name which r.DecidedBy
// allowed. Its decision is allow and its outcome is ok, unless r has others.
// It tries only once, so the caller may leave the work undone if it fails.
func (l *Log) Event(ctx context.Context, r Record, name string, arguments map[string]string) error {
	w := &write{log: l, entry: l.event(r, name, arguments)}
	return l.db.WriteChain(context.WithoutCancel(ctx), w.add)
}

func (l *Log) event(r Record, name string, arguments map[string]string) store.Entry {
	r.ID, r.Tool, r.Decision, r.Outcome = rand.Text(), name, cmp.Or(r.Decision, "allow"), cmp.Or(r.Outcome, "ok")
	r.Arguments = []byte(encode(arguments))
	return l.callEntry(&r, r.ending())
}
