package approval

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// Refusal is a no that arrives together with the repeated call. It holds
// whatever another route has answered meanwhile.
type Refusal struct {
	// Request is as a [Desk] returned it.
	Request Request
	Answer  Answer
}

type refusalKey struct{}

// WithRefusal returns the context for the one call that r refuses.
func WithRefusal(ctx context.Context, r Refusal) context.Context {
	return context.WithValue(ctx, refusalKey{}, r)
}

// RefusalIn returns what [WithRefusal] put in ctx.
func RefusalIn(ctx context.Context) (Refusal, bool) {
	r, ok := ctx.Value(refusalKey{}).(Refusal)
	return r, ok
}

// Refuse ends a request with a no, and with it any yes that the next call could use.
func (d Desk) Refuse(ctx context.Context, no Refusal) error {
	if err := d.DB.EndApproval(ctx, no.Request.ID, store.Used, no.Answer.encode(), time.Now()); err != nil {
		return err
	}
	_, _, err := d.Claim(ctx, no.Request.binding, no.Request, false)
	return err
}
