package server

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"connectrpc.com/connect"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/hosting"
	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// defaultSession names the session of a request that names none.
const defaultSession = "default"

// session lasts until a client closes it. The runtime's session beneath it ends
// with the server, at an idle time or over a quota, and the next call opens another.
type session struct {
	record store.Session
	user   *user

	mu      sync.Mutex
	running *mitten.Session
	// abort ends the calls of running, which then give its cause as their error.
	abort context.CancelCauseFunc
	scope *scope.Scope
	tools *tool.Registry
	// fresh says that it has never run.
	fresh, closed bool
	flights       map[string]*flight
	// endpoints serve /mcp, by whether their callers may approve.
	endpoints map[bool]*mcpserver.Endpoint
}

func noSession(ref string) error {
	return status(connect.CodeNotFound, "there is no session %.80q", ref)
}

// use returns the caller's session of that id or name, running.
func (s *Server) use(ctx context.Context, ref string) (*session, *mitten.Session, error) {
	found, err := s.find(ctx, ref)
	if err != nil {
		return nil, nil, err
	}
	// An admin may see and stop another's session, but never act in it.
	if found.user != callerOf(ctx).user {
		return nil, nil, noSession(ref)
	}
	running, err := s.open(ctx, found)
	return found, running, err
}

// find returns a session that the caller oversees.
func (s *Server) find(ctx context.Context, ref string) (*session, error) {
	c, ref := callerOf(ctx), cmp.Or(ref, defaultSession)
	found, err := s.load(ctx, ref)
	if errors.Is(err, store.ErrNotFound) {
		var named store.Session
		if named, err = s.Own.SessionByName(ctx, c.name, ref); err == nil {
			found, err = s.load(ctx, named.ID)
		}
	}
	if errors.Is(err, store.ErrNotFound) && ref == defaultSession {
		if found, err = s.create(ctx, store.Session{Name: ref}); connect.CodeOf(err) == connect.CodeAlreadyExists {
			return s.find(ctx, ref) // another request was quicker
		}
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && !c.oversees(found.record.User) {
		return nil, noSession(ref)
	}
	return found, s.failure(err)
}

func (s *Server) load(ctx context.Context, id string) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.sessions[id]; known != nil {
		return known, nil
	}
	// Under the lock, or a session that is being closed could come back.
	record, err := s.Own.SessionByID(ctx, id)
	if err != nil {
		return nil, err
	}
	s.sessions[id] = &session{record: record, user: s.userLocked(record.User), flights: map[string]*flight{}}
	return s.sessions[id], nil
}

// open returns the runtime's session, and opens one if the last has ended.
func (s *Server) open(ctx context.Context, one *session) (*mitten.Session, error) {
	one.mu.Lock()
	defer one.mu.Unlock()
	switch {
	case one.closed:
		return nil, noSession(one.record.ID)
	case s.draining.Err() != nil:
		return nil, errDraining
	case one.live():
		return one.running, nil
	}
	r := one.record
	p, err := s.policyOf(r)
	if err != nil {
		return nil, err
	}
	if r.Folder == "" {
		if err := os.MkdirAll(p.Workspace, 0o700); err != nil {
			return nil, s.failure(err)
		}
	}
	life, abort := context.WithCancelCause(context.Background())
	one.abort = abort
	ctx = hosting.With(ctx, hosting.Terms{
		ID: r.ID, Resumed: !one.fresh, Apart: s.shared(), Life: life,
		Opened: func(owned *scope.Scope, tools *tool.Registry) {
			one.scope, one.tools = owned, tools
			if s.shared() { // a private server has no address that a browser could open
				owned.Jobs.Publish = one.publish
			}
		},
		Admit: one.user.admit, MaxCalls: s.quotas.ConcurrentCalls, Observe: s.observer(r),
	})
	running, err := s.Runtime.Open(ctx, p.Workspace, mitten.WithSessionPolicy(p), mitten.WithUser(r.User))
	if err != nil {
		return nil, status(connect.CodeFailedPrecondition, "cannot open the session: %v", err)
	}
	one.running, one.fresh = running, false
	return running, nil
}

// policyOf narrows today's config, so a session never keeps a grant that the operator has taken away.
func (s *Server) policyOf(r store.Session) (policy.Policy, error) {
	if err := s.allowFolder(r); err != nil {
		return policy.Policy{}, err
	}
	c := *s.Config
	if r.ReadOnly {
		c.Workspace = "read"
	}
	p := c.PolicyFor(s.workspaceOf(r))
	if s.shared() && r.Folder == "" && p.Limits.FileSize == 0 {
		// One fallocate would take the disk before any watch could look. A writer that takes its time meets the quota first.
		p.Limits.FileSize = 2 * policy.Size(s.quotas.Disk)
	}
	var err error
	if r.Policy != "" {
		p, err = grant.Narrow(p, []byte(r.Policy))
	}
	if err == nil && r.ReadOnly {
		p, err = readOnly(p)
	}
	if err == nil {
		err = plan.CheckHidden(p)
	}
	if errors.Is(err, grant.ErrWider) {
		return p, status(connect.CodePermissionDenied, "policy: %v", err)
	} else if err != nil {
		return p, status(connect.CodeInvalidArgument, "policy: %v", err)
	}
	return p, nil
}

// live needs the session's lock.
func (one *session) live() bool {
	if one.running == nil {
		return false
	}
	select {
	case <-one.running.Done():
		return false
	default:
		return true
	}
}

// owned returns what the session owns, or nil while it does not run.
func (one *session) owned() *scope.Scope {
	one.mu.Lock()
	defer one.mu.Unlock()
	if !one.live() {
		return nil
	}
	return one.scope
}

func (one *session) busy() bool {
	owned := one.owned()
	return owned != nil && slices.ContainsFunc(owned.Jobs.List(), (*jobs.Job).Running)
}

// end stops all that runs in the session, for good if it is closing.
func (one *session) end(closing bool) error {
	one.mu.Lock()
	running := one.running
	one.closed = one.closed || closing
	one.mu.Unlock()
	if running == nil {
		return nil
	}
	return running.Close()
}

func everyone(*session) bool { return true }

func (s *Server) inUse(pick func(*session) bool) (list []*session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.sessions {
		if pick(one) {
			list = append(list, one)
		}
	}
	return list
}

// interruptFor is interrupt. Given a reason, it allows no time to clean up, and running calls give that as their error.
func (s *Server) interruptFor(why error, pick func(*session) bool) {
	var ending sync.WaitGroup
	for _, one := range s.inUse(pick) {
		ending.Go(func() {
			one.mu.Lock()
			running, abort, owned := one.running, one.abort, one.scope
			one.mu.Unlock()
			if running == nil {
				return
			}
			if why != nil {
				abort(why)
				owned.Kill()
			}
			if err := running.Close(); err != nil {
				s.Logger.Error("cannot end a session", "session", one.record.ID, "error", err)
			}
		})
	}
	ending.Wait()
}

// interrupt ends the processes of some sessions. Their files stay.
func (s *Server) interrupt(pick func(*session) bool) { s.interruptFor(nil, pick) }
