package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
)

// defaultSession names the session of a request that names none.
const defaultSession = "default"

// userSession lasts until a client closes it. The runtime's session beneath it ends
// with the server, at an idle time or over a quota, and the next call opens another.
type userSession struct {
	// record is as it was loaded. updated, once set, has the fields that have changed since: see stored.
	record  store.Session
	updated atomic.Pointer[store.Session]
	user    *user
	// tenure is nil on one machine.
	tenure *tenure

	mu      sync.Mutex
	running *session.Session
	// abort ends the calls of running, which then give its cause as their error.
	abort context.CancelCauseFunc
	// writing counts its calls that may store something, and freeing those that make room.
	writing, freeing int
	// fresh says that it has never run.
	fresh, closed bool
	// left says that it is being handed over, or has been.
	left bool
	// notice, if set, tells its next run why the last one ended.
	notice string
	// base is a checkpoint's, until the volume has been made from it.
	base     *layer.Base
	inflight map[string]*inflightCall
	// endpoints serve /mcp, by whether their callers may approve.
	endpoints map[bool]*mcpserver.Endpoint
}

func noSession(ref string) error {
	return status(connect.CodeNotFound, "there is no session %.80q", ref)
}

// stored returns the session as the database has it now.
func (one *userSession) stored() store.Session { return *cmp.Or(one.updated.Load(), &one.record) }

// update needs the session's lock.
func (s *Server) update(ctx context.Context, one *userSession, next store.Session) error {
	err := s.Own.UpdateSession(context.WithoutCancel(ctx), next)
	if err == nil {
		one.updated.Store(&next)
	}
	return s.failure(err)
}

// use returns the caller's session of that id or name, running.
func (s *Server) use(ctx context.Context, ref string) (*userSession, *session.Session, error) {
	for {
		found, err := s.own(ctx, ref)
		if err != nil {
			return nil, nil, err
		}
		if running, err := s.open(ctx, found); !errors.Is(err, errLeft) {
			return found, running, err
		}
	}
}

// own returns a session of the caller's own. An admin may see and stop another's, but never act in it.
func (s *Server) own(ctx context.Context, ref string) (*userSession, error) {
	found, err := s.find(ctx, ref)
	if err == nil && found.user != callerOf(ctx).user {
		return nil, noSession(ref)
	}
	return found, err
}

// find returns a session that the caller oversees.
func (s *Server) find(ctx context.Context, ref string) (*userSession, error) {
	c, ref := callerOf(ctx), cmp.Or(ref, defaultSession)
	found, err := s.load(ctx, ref)
	if errors.Is(err, store.ErrNotFound) {
		var named store.Session
		if named, err = s.Own.SessionByName(ctx, c.name, ref); err == nil {
			found, err = s.load(ctx, named.ID)
		}
	}
	if err == nil && expired(found.stored()) {
		err = store.ErrNotFound
	}
	if errors.Is(err, store.ErrNotFound) && ref == defaultSession {
		if found, err = s.createDefault(ctx); connect.CodeOf(err) == connect.CodeAlreadyExists {
			return s.find(ctx, ref) // another request was quicker
		}
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && !c.oversees(found.record.User) {
		return nil, noSession(ref)
	}
	return found, s.failure(err)
}

func (s *Server) createDefault(ctx context.Context) (*userSession, error) {
	r := store.Session{ID: rand.Text(), Name: defaultSession, Folder: s.Workspace, Image: s.Config.Image}
	done, err := s.place(ctx, r.ID)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.create(ctx, r, nil)
}

// load holds no lock across its query. So that a session which is closed meanwhile
// cannot come back, it asks again if any was.
func (s *Server) load(ctx context.Context, id string) (*userSession, error) {
	if s.Ownership != nil {
		return s.loadOwned(ctx, id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.sessions[id] == nil {
		forgotten := s.forgotten
		s.mu.Unlock()
		record, err := s.Own.SessionByID(ctx, id)
		s.mu.Lock()
		if err != nil {
			return nil, err
		}
		if s.sessions[id] == nil && s.forgotten == forgotten {
			s.sessions[id] = &userSession{record: record, user: s.userLocked(record.User), inflight: map[string]*inflightCall{}}
		}
	}
	return s.sessions[id], nil
}

// open returns the runtime's session, with its files in place.
func (s *Server) open(ctx context.Context, one *userSession) (*session.Session, error) {
	if err := s.arrive(ctx, one); err != nil {
		return nil, err
	}
	s.touch(one) // its files may have taken long to arrive
	running, err := s.run(one)
	if err != nil {
		return nil, err
	}
	return running, s.prepare(ctx, one, running)
}

// run returns the runtime's session, and opens one if the last has ended.
func (s *Server) run(one *userSession) (*session.Session, error) {
	one.mu.Lock()
	defer one.mu.Unlock()
	// The last must be gone first, or its clean-up would take the next one's grants, and a close would miss it.
	for gone := (*session.Session)(nil); one.running != gone && !one.live(); {
		gone = one.running
		one.mu.Unlock()
		_ = gone.Close() // whoever ended it reports a failure
		one.mu.Lock()
	}
	switch err := s.usable(one); {
	case err != nil:
		return nil, err
	case s.draining.Err() != nil:
		return nil, errDraining
	case one.live():
		return one.running, nil
	}
	r := one.stored()
	p, err := s.policyOf(r)
	if err != nil {
		return nil, err
	}
	if r.FromCheckpoint && one.base == nil && !volume.Exists(s.State, r.ID) {
		return nil, status(connect.CodeFailedPrecondition, "the server stopped before the session had its files: close it, and make another")
	}
	if r.Folder == "" || r.Image != "" && !s.shared() {
		if err := os.MkdirAll(s.folderOf(r), 0o700); err != nil {
			return nil, s.failure(err)
		}
	}
	life, abort := context.WithCancelCause(context.Background())
	one.abort = abort
	terms := session.Terms{
		Workspace: p.Workspace, Policy: &p, User: r.User, ID: r.ID, Resumed: !one.fresh, Apart: s.shared() || r.Folder == "", Life: life,
		Own: r.Folder == "", Lasting: s.lasting(), Base: one.base, Workdir: r.Workdir, Env: entriesOfEnv(r.Env),
		Admit: one.admit, MaxCalls: s.quotas.ConcurrentCalls, Observe: s.observer(r),
		Notice: one.notice, Held: func() error { return s.held(one) },
	}
	if one.base == nil {
		terms.Image = r.Image
	}
	if s.shared() { // a private server has no address that a browser could open
		terms.Publish = one.publish
		// Its clients may approve their own calls, which must not widen the operator's policy.
		ceiling := s.Config.PolicyFor(p.Workspace).Network
		terms.Ceiling = &ceiling
	}
	if err := s.addMoves(&terms); err != nil {
		return nil, s.failure(err)
	}
	running, err := s.Runtime.Open(terms)
	if err != nil {
		return nil, status(connect.CodeFailedPrecondition, "cannot open the session: %s", hint.Text(err))
	}
	one.running, one.fresh, one.notice = running, false, ""
	return running, nil
}

// policyOf narrows today's config, so a session never keeps a grant that the operator has taken away.
func (s *Server) policyOf(r store.Session) (policy.Policy, error) {
	allowImage := s.allowImage
	if r.FromCheckpoint {
		allowImage = s.allowSystem
	}
	if err := cmp.Or(s.allowFolder(r), allowImage(r.Image), s.allowEnv(r.Env)); err != nil {
		return policy.Policy{}, err
	}
	c := *s.Config
	if r.ReadOnly {
		c.Workspace = "read"
	}
	p := c.PolicyFor(s.workspaceOf(r))
	if s.shared() && (r.Folder == "" || cmp.Or(r.Image, c.Image) != "") && p.Limits.FileSize == 0 {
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
func (one *userSession) live() bool {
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
func (one *userSession) owned() *scope.Scope {
	one.mu.Lock()
	defer one.mu.Unlock()
	if !one.live() {
		return nil
	}
	return one.running.Scope()
}

func (one *userSession) busy() bool {
	owned := one.owned()
	return owned != nil && slices.ContainsFunc(owned.Jobs.List(), (*jobs.Job).Running)
}

// end stops all that runs in a session, for good, unless that is no longer this replica's to do.
func (s *Server) end(one *userSession) error {
	one.mu.Lock()
	running, left := one.running, one.left || s.held(one) != nil
	one.closed = one.closed || !left
	one.mu.Unlock()
	if left {
		return errLeft
	} else if running == nil {
		return nil
	}
	return running.Close()
}

func everyone(*userSession) bool { return true }

func (s *Server) inUse(pick func(*userSession) bool) (list []*userSession) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.sessions {
		if pick(one) {
			list = append(list, one)
		}
	}
	return list
}

// interruptFor ends the processes of some sessions. Given a reason, it allows no time to clean up, and running calls give that as their error.
func (s *Server) interruptFor(why error, pick func(*userSession) bool) {
	var ending sync.WaitGroup
	for _, one := range s.inUse(pick) {
		ending.Go(func() {
			one.mu.Lock()
			running, abort := one.running, one.abort
			one.mu.Unlock()
			if running == nil {
				return
			}
			if why != nil {
				abort(why)
				running.Scope().Kill()
			}
			s.closeRunning(one, running)
		})
	}
	ending.Wait()
}

func (s *Server) closeRunning(one *userSession, running *session.Session) {
	if err := running.Close(); err != nil {
		s.Logger.Error("cannot end a session", "session", one.record.ID, "error", err)
	}
}

// interrupt ends the processes of some sessions. Their files stay.
func (s *Server) interrupt(pick func(*userSession) bool) { s.interruptFor(nil, pick) }
