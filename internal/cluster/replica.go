// Package cluster makes a server one of several replicas: it holds the replica's lease, and decides where sessions go.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

const (
	defaultLease    = 30 * time.Second
	defaultSessions = 1000
)

// Options are the parts of a [Replica].
type Options struct {
	Config *config.Cluster
	State  string
	// DB is the server's store, whose writes the replica's lease is to fence.
	DB *postgres.DB
	// Address is where it listens for its peers, and Key is the public key that it shows them. No other process has that key.
	Address string
	Key     []byte
	Logger  *slog.Logger
}

// A Replica is this process's place in the cluster, and a server's Ownership. It is safe for concurrent use.
type Replica struct {
	db *postgres.DB
	// leases has connections of its own, so that a queue of calls cannot hold up a renewal.
	leases *postgres.DB
	state  string
	lock   *os.File
	length time.Duration
	logger *slog.Logger

	// wake asks for a renewal now. stop ends renewals, after which stopped is closed.
	wake, stopped chan struct{}
	stop          context.CancelFunc

	mu sync.Mutex
	// self is its row. Name, Volume, Address and Key never change.
	self  store.Replica
	lease *lease
	// failure is why the last attempt to take or renew a lease failed.
	failure error
	// reserved counts the requests that are about to bring a session here, by its id.
	reserved map[string]int
}

// Join waits for the replica's first lease, and from then on keeps one whenever it can.
func Join(ctx context.Context, o Options) (_ *Replica, err error) {
	id, err := Identify(o.Config, o.State)
	if err != nil {
		return nil, err
	}
	r := &Replica{
		db: o.DB, state: o.State, length: cmp.Or(o.Config.Lease, defaultLease), logger: o.Logger.With("replica", id.Name),
		self: store.Replica{Name: id.Name, Volume: id.Volume, Key: o.Key, Room: store.Room{MaxSessions: cmp.Or(o.Config.Sessions, defaultSessions)}},
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), reserved: map[string]int{},
	}
	if r.self.Address, err = peerAddress(o.Config.Address, o.Address); err != nil {
		return nil, err
	}
	var proof string
	if r.lock, proof, err = lockVolume(o.State); err != nil {
		return nil, err
	}
	// A connection that hangs must leave time to try another.
	timeout := min(max(r.length/4, time.Second), 10*time.Second)
	if r.leases, err = postgres.Open(ctx, postgres.Options{URL: o.Config.Database, Folder: o.State, Timeout: timeout, Lazy: true}); err != nil {
		return nil, errors.Join(err, r.lock.Close())
	}
	if err := r.awaitLease(ctx, proof); err != nil {
		return nil, errors.Join(err, r.leases.Close(), r.lock.Close())
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.stop = stop
	go r.keepLease(life, proof)
	return r, nil
}

// Close gives the lease up, so that the next process need not wait for it. All sandboxes must have ended.
func (r *Replica) Close() error {
	r.stop()
	<-r.stopped
	r.mu.Lock()
	r.lease.end()
	self := r.self
	r.mu.Unlock()
	if err := r.leases.EndLease(context.Background(), self); err != nil {
		r.logger.Warn("cannot give up the lease, which will run out instead", "error", err)
	}
	return errors.Join(r.leases.Close(), r.lock.Close())
}

func (r *Replica) row() store.Replica {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.self
}

// Name is this replica's.
func (r *Replica) Name() string { return r.self.Name }

// Room is how full it was at the last renewal.
func (r *Replica) Room() store.Room { return r.row().Room }

// Peer describes a replica, or returns [store.ErrNotFound].
func (r *Replica) Peer(ctx context.Context, name string) (store.Replica, error) {
	return r.db.Replica(ctx, name)
}

// Claim takes a session whose files are away, unless a live replica has it.
func (r *Replica) Claim(ctx context.Context, id string) error { return r.db.ClaimSession(ctx, id) }

// Arrived notes that a claimed session's files are on this volume.
func (r *Replica) Arrived(ctx context.Context, s store.Session) error {
	return r.settle(func() error { return r.db.SessionArrived(ctx, s) })
}

// Release gives up a session whose files are all in the object store.
func (r *Replica) Release(ctx context.Context, s store.Session) error {
	err := r.settle(func() error { return r.db.ReleaseSession(ctx, s) })
	if errors.Is(err, store.ErrFenced) {
		// While the lease holds, only an earlier try can have moved the fence.
		var now store.Session
		unread := r.settle(func() (err error) {
			now, err = r.db.SessionByID(ctx, s.ID)
			return err
		})
		if _, lost := r.Lease(); unread == nil && lost == nil && now.Fence > s.Fence && now.Away != store.AwayLost {
			return nil
		}
	}
	return err
}

// settle repeats a write until the database answers or the lease ends. One that got no answer may still be
// on its way, and must not take effect once the session runs on. After the lease, the fence refuses it.
func (r *Replica) settle(write func() error) error {
	lease, err := r.Lease()
	if err != nil {
		return store.ErrFenced
	}
	for {
		if err := write(); !errors.Is(err, store.ErrUnavailable) || lease.Err() != nil {
			return err
		}
		time.Sleep(r.retryAfter())
	}
}

// Leave keeps new sessions away from now on.
func (r *Replica) Leave() {
	r.mu.Lock()
	r.self.Leaving = true
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}
