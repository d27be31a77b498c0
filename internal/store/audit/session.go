package audit

import (
	"cmp"
	"context"
	"crypto/rand"
)

// SessionClosed records the end of r's session, as a call of session:close.
func (l *Log) SessionClosed(ctx context.Context, r Record, why string) error {
	return l.Event(ctx, r, "session:close", map[string]string{"reason": why})
}

// Event records what is no tool's work, as a call of that name which r.DecidedBy
// allowed. Its decision is allow and its outcome is ok, unless r has others.
func (l *Log) Event(ctx context.Context, r Record, name string, arguments map[string]string) error {
	r.ID, r.Tool, r.Decision, r.Outcome = rand.Text(), name, cmp.Or(r.Decision, "allow"), cmp.Or(r.Outcome, "ok")
	r.Arguments = []byte(encode(arguments))
	return l.Refuse(ctx, &r)
}
