package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

// A lease is one unbroken stretch in which the replica may run its sessions. The replica's lock guards it.
type lease struct {
	life context.Context
	end  context.CancelFunc
	// deadline is by [launch.Uptime]. It comes before the lease ends by the database's clock.
	deadline time.Duration
}

// holds ends the lease if its time is over.
func (l *lease) holds() bool {
	if launch.Uptime() >= l.deadline {
		l.end()
	}
	return l.life.Err() == nil
}

// Lease returns a context that ends with the lease that holds now, or why none does.
func (r *Replica) Lease() (context.Context, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lease.holds() {
		return r.lease.life, nil
	}
	why := "it is taking a new one"
	if r.failure != nil {
		why, _ = hint.Split(r.failure)
	}
	return nil, fmt.Errorf("replica %s has lost its lease, and runs nothing until it has another: %s", r.self.Name, why)
}

// deadlineFrom counts from before the request was sent, since the database counts from some time after.
// The last fifth is for sandboxes to end in, and for clocks that differ in speed.
func (r *Replica) deadlineFrom(sent time.Duration) time.Duration { return sent + r.length*4/5 }

func (r *Replica) retryAfter() time.Duration { return min(r.length/20, 250*time.Millisecond) }

// awaitLease waits out the lease of a process that has died, and refuses to wait for one that lives.
func (r *Replica) awaitLease(ctx context.Context, proof string) error {
	var seen time.Time
	for said := ""; ; {
		err := r.acquire(ctx, proof, true)
		if held, ok := errors.AsType[*postgres.HeldError](err); ok {
			if !seen.IsZero() && held.Expires.After(seen) {
				return hint.With(fmt.Errorf("another process is running as replica %s, at %s", held.Name, held.Address),
					"give each replica a cluster.name of its own, and a state folder that is no copy of another's")
			}
			seen = held.Expires
		} else if !store.Refused(err) {
			return err
		}
		if said != err.Error() {
			said = err.Error()
			r.logger.Warn("waiting for the lease", "error", err)
		}
		select {
		case <-time.After(r.retryAfter()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// acquire begins a lease. Only a process's first may rest on proof, or two clones of one machine would take it from each other for ever.
func (r *Replica) acquire(ctx context.Context, proof string, first bool) error {
	self := r.measure()
	fence, lost, err := r.leases.AcquireLease(ctx, self, r.length, proof, first)
	if err != nil {
		return err
	}
	if lost > 0 {
		r.logger.Warn("this replica had another volume before, so its sessions go back to their newest copies in the object store", "sessions", lost)
	}
	owners := func(ids []string) (map[string]string, error) { return r.leases.Owners(ctx, ids) }
	if err := server.SetAsideStrays(r.state, self.Name, owners, r.logger); err != nil {
		return err
	}
	// That may have taken a while.
	sent := launch.Uptime()
	self.Fence = fence
	sessions, err := r.leases.RenewLease(ctx, self, r.length)
	if err != nil {
		return err
	}
	next := &lease{deadline: r.deadlineFrom(sent)}
	if err := launch.EndAt(next.deadline); err != nil {
		return fmt.Errorf("cannot set the sandboxes' deadline: %w", err)
	}
	r.db.FenceWith(self.Name, fence)
	next.life, next.end = context.WithCancel(context.WithoutCancel(ctx))
	r.mu.Lock()
	r.lease, r.self.Fence, r.self.Sessions = next, fence, sessions
	r.mu.Unlock()
	go r.endInTime(next)
	r.logger.Info("took the lease", "fence", fence, "address", self.Address)
	return nil
}

// endInTime notices the deadline while a renewal hangs and no request comes.
func (r *Replica) endInTime(l *lease) {
	for {
		r.mu.Lock()
		holds, left := l.holds(), l.deadline-launch.Uptime()
		r.mu.Unlock()
		if !holds {
			return
		}
		select {
		case <-time.After(left):
		case <-l.life.Done():
		}
	}
}

// renew moves the deadline, unless that passes first: sandboxes may have ended by then, so the lease must too.
func (r *Replica) renew(ctx context.Context) error {
	self, sent := r.measure(), launch.Uptime()
	sessions, err := r.leases.RenewLease(ctx, self, r.length)
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(err, store.ErrFenced) {
		r.lease.end()
		return errors.Join(errors.New("the database says that it has ended"), launch.EndAt(0))
	} else if err != nil || !r.lease.holds() {
		return err
	}
	deadline := r.deadlineFrom(sent)
	if err := launch.EndAt(deadline); err != nil || !r.lease.holds() {
		return err
	}
	r.lease.deadline, r.self.Sessions = deadline, sessions
	return nil
}

// keepLease renews the lease, and takes another when one has ended.
func (r *Replica) keepLease(ctx context.Context, proof string) {
	defer close(r.stopped)
	var err error
	for had := true; ; {
		pause := min(r.length/10, 2*time.Second)
		if err != nil {
			pause = r.retryAfter()
		}
		select {
		case <-time.After(pause):
		case <-r.wake:
		case <-ctx.Done():
			return
		}
		last := err
		if _, lost := r.Lease(); lost == nil {
			err = r.renew(ctx)
		} else {
			if had {
				r.logger.Error("lost the lease, and stopped all sandboxes", "hint", "cluster.lease sets how long a replica may go without the database")
			}
			err = r.acquire(ctx, proof, false)
			had = err == nil
		}
		if err != nil && ctx.Err() == nil && (last == nil || last.Error() != err.Error()) {
			r.logger.Warn("cannot renew the lease", "error", err)
		}
		r.mu.Lock()
		r.failure = err
		r.mu.Unlock()
	}
}
