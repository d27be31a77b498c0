package store

import (
	"context"
	"time"
)

// A Source is a single server's store, with what it takes to copy every row out of it. Each method goes oldest first.
type Source interface {
	Store
	// EachApproval also gives how long an answer to it holds.
	EachApproval(ctx context.Context, visit func(a Approval, lifetime time.Duration) error) error
	EachGrant(ctx context.Context, visit func(session string, g Grant, given time.Time) error) error
	// EachRequest also gives its place among those of its session.
	EachRequest(ctx context.Context, visit func(r Request, seq int64) error) error
}
