package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// Ownership says which sessions of a cluster are this server's. A session is here, at a peer, at rest with
// no owner, or unavailable because its owner has no lease.
type Ownership interface {
	// Name is this replica's.
	Name() string
	// Lease returns a context that ends with the lease that holds now, or why none does.
	Lease() (context.Context, error)
	// Peer describes another replica, or returns [store.ErrNotFound].
	Peer(ctx context.Context, name string) (store.Replica, error)
	// Place chooses the owner of a session that has none: a peer, or for nil this replica, which keeps room for it until done.
	// With stay, it chooses this replica if that has any room. It chooses among missed only if no other has.
	Place(ctx context.Context, id string, stay bool, missed []string) (peer *store.Replica, done func(), err error)
	// Claim takes a session whose files are away, unless a live replica has been quicker.
	Claim(ctx context.Context, id string) error
	// Arrived notes that a claimed session's files are on this volume.
	Arrived(ctx context.Context, r store.Session) error
	// Release gives up a session whose files are all in the object store.
	Release(ctx context.Context, r store.Session) error
	// Room is how full this replica is.
	Room() store.Room
	// Leave keeps new sessions away from now on.
	Leave()
}

// Errors of [Ownership.Place].
var (
	ErrNoRoom  = errors.New("no replica has room for another session")
	ErrLeaving = errors.New("the server is shutting down, and no other replica has room")
)

// elsewhereError says that a request is for a peer, and that nothing has happened here.
type elsewhereError struct{ peer store.Replica }

func (e *elsewhereError) Error() string {
	return fmt.Sprintf("the session is on replica %s, which the request did not reach: send it again", e.peer.Name)
}

// elsewhere makes every [elsewhereError].
func (s *Server) elsewhere(_ context.Context, peer store.Replica) error {
	return connect.NewError(connect.CodeUnavailable, &elsewhereError{peer})
}

// errLeft refuses a request that found its session just before that left this replica.
var errLeft = status(connect.CodeUnavailable, "the session has just left this replica, and nothing ran: send the request again")

var errLeaseLost = tool.Errorf(tool.Unavailable, "the replica lost its lease and stopped the session's processes, so this call may have had part of its effect").
	WithHint("check what it did before you repeat it")

const leaseNotice = "this session's processes were stopped because its replica could not renew its lease in time (cluster.lease): " +
	"its files are kept, but its processes, ports, REPL state and any private /tmp were lost"

// A tenure is a session's stay on this replica, under one lease. The server's lock guards used, requests and leaving.
type tenure struct {
	lease context.Context
	// unwatch stops waiting for the lease's end.
	unwatch func() bool
	// used is when a request last looked the session up.
	used time.Time
	// requests holds those that a hand-over waits for.
	requests map[*trip]bool
	// leaving is set during a hand-over, and closed at its end. gone is closed when the server forgets the session.
	leaving, gone chan struct{}
	// arriving is held while its files are brought in, stored or deleted.
	arriving chan struct{}
}

// lease is [Ownership.Lease] with a status. On one machine it is nil.
func (s *Server) lease() (context.Context, error) {
	if s.Ownership == nil {
		return nil, nil
	}
	lease, err := s.Ownership.Lease()
	if err != nil {
		return nil, status(connect.CodeUnavailable, "%v", err)
	}
	return lease, nil
}

// keep needs the server's lock. It adds a session to those in use, in a cluster for as long as the lease holds.
func (s *Server) keep(lease context.Context, one *userSession) {
	s.sessions[one.record.ID] = one
	if lease != nil {
		one.tenure = &tenure{lease: lease, used: time.Now(), requests: map[*trip]bool{}, gone: make(chan struct{}), arriving: make(chan struct{}, 1)}
		one.tenure.unwatch = context.AfterFunc(lease, func() { s.drop(one) })
		one.notice = s.notices[one.record.ID]
		delete(s.notices, one.record.ID)
	}
}

// drop ends a session whose lease has ended. Another replica may own it by the next one, so nothing of it is kept but what to tell its user.
func (s *Server) drop(one *userSession) {
	one.mu.Lock()
	running, abort, notice := one.running, one.abort, one.notice
	if running != nil && !one.closed {
		notice = leaseNotice
	}
	one.mu.Unlock()
	if running != nil {
		abort(errLeaseLost)
		running.Scope().Kill()
		_ = running.Close() // its sandboxes were killed, which is all that it could report
	}
	one.closeEndpoints()
	defer one.holdFiles()() // or the next tenure would bring in the same files meanwhile
	if notice != "" {
		s.mu.Lock()
		s.notices[one.record.ID] = notice
		s.mu.Unlock()
	}
	s.forget(one)
}

// held returns nil while the session's calls may run and be acknowledged.
func (s *Server) held(one *userSession) error {
	if one.tenure == nil {
		return nil
	}
	// Asking reads the clock, which a process that has just been continued has yet to do.
	if lease, err := s.Ownership.Lease(); err != nil || lease != one.tenure.lease {
		return errLeaseLost
	}
	return nil
}

// loadOwned is [Server.load] in a cluster. It claims a session at rest, or says where else it belongs.
func (s *Server) loadOwned(ctx context.Context, id string) (*userSession, error) {
	for {
		lease, err := s.lease()
		if err != nil {
			return nil, err
		}
		s.mu.Lock()
		one, forgotten := s.sessions[id], s.forgotten
		var wait chan struct{}
		if one != nil {
			if one.tenure.used, wait = time.Now(), one.tenure.leaving; one.tenure.lease != lease {
				wait = one.tenure.gone
			} else if wait == nil {
				s.occupy(ctx, one)
			}
		}
		s.mu.Unlock()
		if one != nil && wait == nil {
			return one, nil
		} else if one != nil {
			s.vacate(ctx, one)
			select {
			case <-wait:
				continue
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}

		r, err := s.Own.SessionByID(ctx, id)
		if err != nil {
			return nil, err
		}
		// A stranger must neither move a session nor learn that it exists.
		if c := callerOf(ctx); c.user != nil && (!c.oversees(r.User) || expired(r)) {
			return nil, store.ErrNotFound
		}
		if r.Owner != s.Ownership.Name() {
			if err := s.obtain(ctx, r); err != nil {
				return nil, err
			}
			continue
		}
		s.mu.Lock()
		if s.sessions[id] == nil && s.forgotten == forgotten {
			s.keep(lease, &userSession{record: r, user: s.userLocked(r.User), inflight: map[string]*inflightCall{}})
		}
		s.mu.Unlock()
	}
}

// obtain tries to make another's session, or nobody's, this replica's. With no error, its row is worth reading again.
func (s *Server) obtain(ctx context.Context, r store.Session) error {
	if r.Owner != "" {
		switch peer, err := s.Ownership.Peer(ctx, r.Owner); {
		case errors.Is(err, store.ErrNotFound): // it has just been forgotten
			return nil
		case err != nil:
			return err
		case peer.Live:
			return s.elsewhere(ctx, peer)
		case r.Away == "":
			return status(connect.CodeUnavailable, "the session's files are on replica %s, which is down: try again when it is back. "+
				"If it is gone for good, the operator can run mitten-cluster replicas forget %[1]s", peer.Name)
		}
	}
	if !expired(r) && !callerOf(ctx).closing { // an end needs no room
		done, err := s.place(ctx, r.ID)
		if err != nil {
			return err
		}
		defer done()
	}
	return s.Ownership.Claim(ctx, r.ID)
}

// place keeps room here for a session until done, or says where else the request should go.
func (s *Server) place(ctx context.Context, id string) (done func(), err error) {
	peer, done, err := s.choose(ctx, id, hopOf(ctx).Placed)
	if peer != nil {
		return nil, s.elsewhere(ctx, *peer)
	}
	return done, err
}

// choose is [Ownership.Place] with a status. One machine always chooses itself.
func (s *Server) choose(ctx context.Context, id string, stay bool) (peer *store.Replica, done func(), err error) {
	if s.Ownership == nil {
		return nil, func() {}, nil
	}
	if _, err := s.lease(); err != nil {
		return nil, nil, err
	}
	if peer, done, err = s.Ownership.Place(ctx, id, stay, hopOf(ctx).Missed); errors.Is(err, ErrNoRoom) {
		return nil, nil, status(connect.CodeResourceExhausted, "%v", err)
	} else if errors.Is(err, ErrLeaving) {
		return nil, nil, status(connect.CodeUnavailable, "%v", err)
	}
	return peer, done, s.failure(err)
}
