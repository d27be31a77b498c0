package approval

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// Refusal is a no that arrives together with the repeated call. It holds
// whatever another route has answered meanwhile.
type Refusal struct {
	// Request is as a [Queue] returned it.
	Request Request
	Answer  Answer
}

// Refuse ends a request with a no, and with it any yes that the next call could use.
func (q Queue) Refuse(ctx context.Context, no Refusal) error {
	if err := q.DB.EndApproval(ctx, no.Request.ID, store.Used, no.Answer.encode(), time.Now()); err != nil {
		return err
	}
	_, _, err := q.Claim(ctx, no.Request.binding, no.Request, false)
	return err
}
