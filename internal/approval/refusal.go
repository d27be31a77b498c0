package approval

import (
	"context"
	"errors"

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

// Withdraw removes a request, and with it any yes that the next call could use.
func (d Desk) Withdraw(ctx context.Context, r Request) error {
	if err := d.Settle(ctx, r.ID, Answer{}); err != nil && !errors.Is(err, store.ErrNotPending) {
		return err
	}
	_, _, err := d.Claim(ctx, r.binding, r, false)
	return err
}
