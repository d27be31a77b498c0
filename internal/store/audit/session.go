package audit

import (
	"cmp"
	"context"
	"crypto/rand"
)

// SessionClosed records the end of r's session, as a call of session:close that
// r.DecidedBy allowed. Its outcome is ok, unless r has another.
func (l *Log) SessionClosed(ctx context.Context, r Record, why string) error {
	r.ID, r.Tool, r.Decision, r.Outcome = rand.Text(), "session:close", "allow", cmp.Or(r.Outcome, "ok")
	r.Arguments = []byte(encode(map[string]string{"reason": why}))
	return l.Refuse(ctx, &r)
}
