package server

import (
	"context"
	"errors"
	"time"

	"github.com/mitten/mitten/internal/store"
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(one.tenure.lease, cancel)()
	notice, err := s.bringIn(ctx, one)
	if err == nil {
		err = s.Ownership.Arrived(context.WithoutCancel(ctx), r)
	}
	if err != nil {
		return s.failure(err)
	}
	one.mu.Lock()
	defer one.mu.Unlock()
	next := one.stored()
	next.Away, one.notice = "", notice
	one.updated.Store(&next)
	return nil
}

// bringIn replaces whatever this volume has of a session with its copy in the object store, durably. The next result carries notice.
func (s *Server) bringIn(context.Context, *userSession) (notice string, err error) {
	return "", errors.New("this replica cannot fetch a session's files")
}

// awaitArrival returns once nothing is bringing the session's files in, or storing them.
func (one *userSession) awaitArrival() {
	if one.tenure != nil {
		one.tenure.arriving <- struct{}{}
		<-one.tenure.arriving
	}
}

// errInUse says that a session was not handed over, because it is not idle.
var errInUse = errors.New("the session is in use")

// handOver ends a session's processes, has save put its files in the object store, gives it up, and deletes them here.
// Requests wait meanwhile. If save fails, the session stays. With idle above zero, it takes only a
// session that has had no request for so long, and has no call or process.
func (s *Server) handOver(ctx context.Context, one *userSession, idle time.Duration, save func(context.Context) error) error {
	t, leaving := one.tenure, make(chan struct{})
	if idle > 0 && one.working() {
		return errInUse
	}
	s.mu.Lock()
	if t.leaving != nil || time.Since(t.used) < idle {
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
	t.arriving <- struct{}{}
	defer func() { <-t.arriving }()

	one.mu.Lock()
	running, err := one.running, s.usable(one)
	one.left = one.left || err == nil
	one.mu.Unlock()
	if err != nil {
		return err
	}
	if running != nil {
		err = running.Close()
	}
	if err == nil && one.stored().Away == "" {
		err = save(ctx)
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

// working reports whether the session has a call or a process.
func (one *userSession) working() bool {
	one.mu.Lock()
	calling := len(one.inflight) > 0 || one.live() && one.running.ActiveCalls() > 0
	one.mu.Unlock()
	return calling || one.busy()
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
