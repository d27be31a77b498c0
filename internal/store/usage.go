package store

import "context"

// Meter is how replicas learn what a user has in use on the others.
type Meter interface {
	// ExchangeUsage replaces this replica's report with mine, by user. For those users it returns the sums of
	// what the other replicas have reported in the last few seconds.
	ExchangeUsage(ctx context.Context, mine map[string]Usage) (others map[string]Usage, err error)
	// ReportDisk keeps how many bytes sessions take on this replica's volume, by id. It skips those that are no longer here.
	ReportDisk(ctx context.Context, sizes map[string]int64) error
	// DiskElsewhere adds up what a user has on volumes and in the object store, but for the sessions in here.
	// The history of resting sessions counts only beyond freeHistory.
	DiskElsewhere(ctx context.Context, user string, here []string, freeHistory int64) (int64, error)
}

// Usage is what one user asks of a replica.
type Usage struct {
	// Running and Waiting count calls.
	Running, Waiting int
	// Agents, People and Visitors count each one's requests a second, with those that were refused.
	Agents, People, Visitors int
}
