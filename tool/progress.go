package tool

import "context"

// Progress is news from a call that is still running.
type Progress struct {
	// Total is 0 when it is not known.
	Done, Total float64
	Message     string
}

type progressKey struct{}

// WithProgress returns a context whose calls report to listen, which must not block.
func WithProgress(ctx context.Context, listen func(Progress)) context.Context {
	return context.WithValue(ctx, progressKey{}, listen)
}

// Report tells the caller how a call is going, if it listens.
func Report(ctx context.Context, p Progress) {
	if listen, ok := ctx.Value(progressKey{}).(func(Progress)); ok {
		listen(p)
	}
}
