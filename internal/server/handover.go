package server

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/tools/repl"
)

// arrive puts the files of a claimed session on this volume, unless they are here. Nothing reads or writes them before.
func (s *Server) arrive(ctx context.Context, one *userSession) error {
	if one.stored().Away == "" {
		return nil
	}
	select {
	case one.tenure.arriving <- struct{}{}:
		defer func() { <-one.tenure.arriving }()
	case <-ctx.Done():
		return ctx.Err()
	}
	one.mu.Lock()
	r, err := one.stored(), s.usable(one)
	one.mu.Unlock()
	if err != nil || r.Away == "" {
		return err
	}
	done, err := s.takeWake(ctx, one)
	if err != nil {
		return err
	}
	defer done()
	// Or a client that gives up sooner than a download takes would never get its session.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(one.tenure.lease, cancel)()
	switch err = s.bringIn(ctx, one); {
	case err == nil:
		s.touch(one) // or it could be sent back before its request has run
		err = s.Ownership.Arrived(context.WithoutCancel(ctx), r)
	case ctx.Err() != nil: // the lease has ended, and the client has cancelled nothing
		return errLeft
	case errors.Is(err, store.ErrUnavailable):
		return s.failure(err)
	default: // such as a full disk, which another replica may not have
		err = errors.Join(err, s.removeFiles(r.ID, s.folderOf(r)), s.Ownership.Release(context.WithoutCancel(ctx), r))
	}
	if err != nil { // the row may say either, and files that it takes for arrived must not be replaced
		defer s.forget(one)
	}
	one.mu.Lock()
	defer one.mu.Unlock()
	if err != nil {
		one.left = true
		return s.failure(err)
	}
	next := one.stored()
	next.Away, one.notice = "", ""
	one.updated.Store(&next)
	return nil
}

// takeWake waits for a place among the user's downloads, and then for one among the replica's.
func (s *Server) takeWake(ctx context.Context, one *userSession) (done func(), err error) {
	overdue := time.After(s.wakeWait)
	take := func(places chan struct{}) error {
		select {
		case places <- struct{}{}:
			return nil
		default: // or a select that begins late could choose overdue over a free place
		}
		select {
		case places <- struct{}{}:
			return nil
		case <-overdue:
			return status(connect.CodeUnavailable, "too many sessions are waking from the object store, and nothing ran: try again shortly")
		case <-one.tenure.lease.Done():
			return errLeft
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	places, _ := s.wakingByUser.LoadOrStore(one.user, make(chan struct{}, movesAtOnce))
	own := places.(chan struct{})
	if err := take(own); err != nil {
		return nil, err
	} else if err := take(s.waking); err != nil {
		<-own
		return nil, err
	}
	return func() { <-s.waking; <-own }, nil
}

// holdFiles waits until nothing else brings the session's files in, stores or deletes them, and keeps it so until release.
func (one *userSession) holdFiles() (release func()) {
	if one.tenure == nil {
		return func() {}
	}
	one.tenure.arriving <- struct{}{}
	return func() { <-one.tenure.arriving }
}

// errInUse says that a session was not handed over, because it is not idle.
var errInUse = errors.New("the session is in use")

// handOver ends a session's processes, puts its files in the object store, gives it up, and deletes them here.
// Requests wait meanwhile. If the upload fails, the session stays. With idle above zero, it takes only a
// session that has had no request for so long, and has nothing running. settle may wait for its calls.
func (s *Server) handOver(ctx context.Context, one *userSession, idle time.Duration, settle func()) error {
	t, leaving := one.tenure, make(chan struct{})
	if s.inFlux(one) || idle > 0 && one.working() {
		return errInUse
	}
	s.mu.Lock()
	if t.leaving != nil || t.idle() < idle {
		s.mu.Unlock()
		return errInUse
	}
	t.leaving = leaving
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		t.leaving = nil
		s.mu.Unlock()
		close(leaving)
	}()
	defer one.holdFiles()()

	one.mu.Lock()
	err := s.usable(one)
	one.left = one.left || err == nil
	one.mu.Unlock()
	if err != nil {
		return err
	}
	if one.stored().Away == "" { // otherwise its requests wait for the files, which are held here
		settle()
	}
	// Asked again, since a request that found it long ago may have opened it only now.
	if s.idleFor(one) < idle {
		err = errInUse
	} else if err = one.stop(); err == nil && one.stored().Away == "" {
		err = s.Moves.Save(ctx, one.stored())
	}
	if err != nil {
		one.mu.Lock()
		one.left = false
		one.mu.Unlock()
		return err
	}
	// After an error the row may say either, so the next request reads it again.
	defer s.forget(one)
	one.closeEndpoints()
	if err := s.Ownership.Release(context.WithoutCancel(ctx), one.stored()); err != nil {
		return err
	}
	defer s.Runtime.CollectSoon()
	return s.removeFiles(one.record.ID, s.folderOf(one.record))
}

// touch counts as a use of a session.
func (s *Server) touch(one *userSession) {
	if one.tenure != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		one.tenure.used = time.Now()
	}
}

func (s *Server) idleFor(one *userSession) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return one.tenure.idle()
}

// idle needs the server's lock.
func (t *tenure) idle() time.Duration {
	if len(t.requests) > 0 {
		return 0
	}
	return time.Since(t.used)
}

// occupy needs the server's lock. It counts a request that has found its session until it ends, since
// no call runs while an upload arrives, between the calls of a dispatch, or just before the first.
func (s *Server) occupy(ctx context.Context, one *userSession) {
	t := tripOf(ctx)
	if t == nil || one.tenure == nil || one.tenure.requests[t] {
		return
	}
	one.tenure.requests[t] = true
	context.AfterFunc(t.request.Context(), func() {
		s.touch(one)
		s.vacate(ctx, one)
	})
}

// vacate is for a request that no hand-over should wait for.
func (s *Server) vacate(ctx context.Context, one *userSession) {
	if one.tenure != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(one.tenure.requests, tripOf(ctx))
	}
}

func (s *Server) requested(one *userSession) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(one.tenure.requests) > 0
}

// awaitRequests waits at most so long for a session's requests and calls to end.
func (s *Server) awaitRequests(one *userSession, limit time.Duration) {
	for end := time.Now().Add(limit); (s.requested(one) || one.calling()) && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
}

// inFlux reports whether a session is being made or closed.
func (s *Server) inFlux(one *userSession) bool {
	_, starting := s.starting.Load(one.record.ID)
	one.mu.Lock()
	defer one.mu.Unlock()
	return starting || one.closed
}

// stop ends the session's calls and processes.
func (one *userSession) stop() error {
	one.mu.Lock()
	running := one.running
	one.mu.Unlock()
	if running == nil {
		return nil
	}
	return running.Close()
}

func (one *userSession) calling() bool {
	one.mu.Lock()
	defer one.mu.Unlock()
	return len(one.inflight) > 0 || one.live() && one.running.ActiveCalls() > 0
}

// working reports whether the session has a call, a process, a REPL's state or an MCP stream.
func (one *userSession) working() bool {
	owned := one.owned()
	return one.calling() || one.busy() || one.listened() || owned != nil && repl.HasState(owned)
}

// usable needs the session's lock. It says why nothing may start in the session.
func (s *Server) usable(one *userSession) error {
	switch {
	case one.closed:
		return noSession(one.record.ID)
	case one.left || s.held(one) != nil:
		return errLeft
	}
	return nil
}

// isHere reports whether a session's files are on this server's volume.
func (s *Server) isHere(r store.Session) bool {
	return s.Ownership == nil || r.Owner == s.Ownership.Name() && r.Away == ""
}
