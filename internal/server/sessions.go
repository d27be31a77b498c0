package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"path"
	"path/filepath"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

const (
	maxPolicy = 64 << 10
	// maxListed bounds the processes shown for a session, and the length of their commands.
	maxListed, maxCommand = 200, 1000
)

// CreateSession opens a session for the caller.
func (s *Server) CreateSession(ctx context.Context, r *api.CreateSessionRequest) (*api.CreateSessionResponse, error) {
	one, err := s.createSession(ctx, r, "")
	if err != nil {
		return nil, err
	}
	return &api.CreateSessionResponse{Session: s.describe(ctx, one.stored())}, nil
}

func (s *Server) createSession(ctx context.Context, r *api.CreateSessionRequest, e2b string) (*userSession, error) {
	ttl, err := ttlOf(r.Ttl)
	if err != nil {
		return nil, err
	}
	record, err := s.recordOf(r)
	if err != nil {
		return nil, err
	}
	done, err := s.place(ctx, record.ID)
	if err != nil {
		return nil, err
	}
	defer done()
	record.E2B = e2b
	var base *layer.Base
	var from checkpoint.Checkpoint
	if r.Checkpoint != "" {
		c, release, err := s.findCheckpoint(ctx, r.Checkpoint)
		if err != nil {
			return nil, err
		}
		defer release()
		base, from = &c.Base, c
		inherit(&record, c)
	} else if record.Image != "" {
		// Before the session exists, so that a pull takes none of its time to live.
		record.User = callerOf(ctx).name
		if err := s.check(record); err != nil {
			return nil, err
		}
		if err := s.pull(ctx, record.Image); err != nil {
			return nil, err
		}
	} else if e2b != "" {
		// In a volume, nothing of the workspace can run outside, so E2B's programs find no name protected or hidden.
		base = new(checkpoint.Empty())
	}
	if ttl > 0 {
		record.Expires = time.Now().Add(ttl)
	}
	one, err := s.start(ctx, record, base)
	if err == nil && from.ID != "" {
		s.startedFrom(ctx, one, from)
	}
	return one, err
}

func (s *Server) recordOf(r *api.CreateSessionRequest) (record store.Session, err error) {
	record = store.Session{ID: rand.Text(), Name: r.Name, ReadOnly: r.ReadOnly, Env: r.Env, Labels: r.Labels, Image: s.Config.Image}
	switch {
	case r.Checkpoint != "" && r.Image+r.Folder != "":
		return record, status(connect.CodeInvalidArgument, "a checkpoint has its own image and workspace: give neither image nor folder with it")
	case r.Folder != "":
		record.Folder = filepath.Clean(r.Folder)
	case r.Image+r.Checkpoint == "" && !s.OwnWorkspaces:
		record.Folder = s.Workspace
	}
	if r.Image != "" {
		if record.Image, err = s.imageOf(r.Image); err != nil {
			return record, err
		}
	}
	if r.Workdir != "" {
		if err := volume.CheckWorkdir(r.Workdir); err != nil {
			return record, status(connect.CodeInvalidArgument, "%v", err)
		}
		record.Workdir = path.Clean(r.Workdir)
	}
	if len(r.Policy.GetFields()) > 0 {
		block, err := json.Marshal(r.Policy.AsMap())
		if err != nil || len(block) > maxPolicy {
			return record, status(connect.CodeInvalidArgument, "policy: it must be JSON of at most %d KiB", maxPolicy>>10)
		}
		record.Policy = string(block)
	}
	return record, nil
}

// start makes a session and opens it, or leaves nothing. The caller holds the layers of base.
func (s *Server) start(ctx context.Context, r store.Session, base *layer.Base) (*userSession, error) {
	s.starting.Store(r.ID, true)
	defer s.starting.Delete(r.ID)
	one, err := s.create(ctx, r, base)
	if err != nil {
		return nil, err
	}
	bind(ctx)
	if _, err := s.open(ctx, one); err != nil {
		return nil, errors.Join(err, s.remove(ctx, one))
	}
	return one, nil
}

// check says why there can be no such session.
func (s *Server) check(r store.Session) error {
	if r.Name != "" && !token.IsName(r.Name) {
		return status(connect.CodeInvalidArgument, "%.80q cannot name a session: %s", r.Name, token.NameRule)
	}
	_, err := s.policyOf(r)
	return cmp.Or(checkLabels(r.Labels), err)
}

func (s *Server) create(ctx context.Context, r store.Session, base *layer.Base) (*userSession, error) {
	c := callerOf(ctx)
	r.User, r.Created, r.FromCheckpoint = c.name, time.Now(), base != nil
	if err := s.check(r); err != nil {
		return nil, err
	}
	lease, err := s.lease()
	if err != nil {
		return nil, err
	} else if lease != nil {
		r.Owner, r.Fence, r.Away = s.Ownership.Name(), 1, ""
	}
	// Known before it is stored, so that no request takes it for an old one.
	one := &userSession{record: r, user: c.user, fresh: true, base: base, inflight: map[string]*inflightCall{}}
	s.mu.Lock()
	s.keep(lease, one)
	s.occupy(ctx, one)
	s.mu.Unlock()
	err = s.Own.AddSession(ctx, r, s.quotas.Sessions)
	if err == nil {
		s.Logger.Info("session created", "user", r.User, "session", r.ID)
		return one, nil
	}
	s.forget(one)
	switch {
	case errors.Is(err, store.ErrNameTaken):
		return nil, status(connect.CodeAlreadyExists, "%s has a session named %s already", r.User, r.Name)
	case errors.Is(err, store.ErrTooManySessions):
		return nil, status(connect.CodeResourceExhausted, "%s has %d sessions, which is the quota (serve.quotas.sessions): close one first", r.User, s.quotas.Sessions)
	}
	return nil, s.failure(err)
}

func (s *Server) forget(one *userSession) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[one.record.ID] != one {
		return
	}
	delete(s.sessions, one.record.ID)
	s.forgotten++
	if t := one.tenure; t != nil {
		t.unwatch()
		close(t.gone)
	}
}

// GetSession describes one session.
func (s *Server) GetSession(ctx context.Context, r *api.GetSessionRequest) (*api.GetSessionResponse, error) {
	one, err := s.find(ctx, r.Session)
	if err != nil {
		return nil, err
	}
	return &api.GetSessionResponse{Session: s.describe(ctx, one.stored())}, nil
}

// ListSessions describes those that the caller oversees.
func (s *Server) ListSessions(ctx context.Context, r *api.ListSessionsRequest) (*api.ListSessionsResponse, error) {
	if t := tripOf(ctx); t != nil && t.fromPeer {
		return s.ownProcesses(ctx), nil
	}
	records, err := s.Own.Sessions(ctx, callerOf(ctx).filter())
	if err != nil {
		return nil, s.failure(err)
	}
	list, owned := new(api.ListSessionsResponse), map[string][]*api.Session{}
	for _, record := range records {
		if !expired(record) && hasLabels(record.Labels, r.Labels) {
			one := s.describe(ctx, record)
			list.Sessions, owned[record.Owner] = append(list.Sessions, one), append(owned[record.Owner], one)
		}
	}
	s.addProcesses(ctx, owned)
	return list, nil
}

func (s *Server) describe(ctx context.Context, r store.Session) *api.Session {
	out := &api.Session{
		Id: r.ID, Name: r.Name, User: r.User, Workspace: text(cmp.Or(r.Workdir, s.workspaceOf(r))), Created: timestamppb.New(r.Created),
		Image: text(r.Image), Labels: r.Labels, Expires: timestampOf(r.Expires),
	}
	s.mu.Lock()
	one := s.sessions[r.ID]
	s.mu.Unlock()
	if one == nil {
		return out
	}
	if owned := one.owned(); owned != nil {
		all := owned.Jobs.List()
		for _, j := range all[:min(len(all), maxListed)] {
			command := display.Clip(owned.Redactor().String(j.Command), maxCommand)
			out.Processes = append(out.Processes, &api.Process{
				Id: j.ID, Command: command, Running: j.Running(), Ports: s.addressesOf(ctx, one, j),
			})
		}
	}
	return out
}

// CloseSession ends a session for good.
func (s *Server) CloseSession(ctx context.Context, r *api.CloseSessionRequest) (*api.CloseSessionResponse, error) {
	if r.Session == "" {
		return nil, errNameSession
	}
	c := callerOf(ctx)
	c.closing = true
	for {
		one, err := s.find(c.in(ctx), r.Session)
		if err != nil {
			return nil, err
		}
		if err := s.close(ctx, one, c.name, "it was closed"); !errors.Is(err, errLeft) {
			return new(api.CloseSessionResponse), err
		}
	}
}

func (s *Server) close(ctx context.Context, one *userSession, by, why string) error {
	err := s.remove(ctx, one)
	if errors.Is(err, errLeft) {
		return err
	}
	s.recordClose(context.WithoutCancel(ctx), one.record, by, why, err)
	s.Logger.Info("session closed", "user", one.record.User, "session", one.record.ID, "by", by)
	return err
}

// remove takes the record last, so that a crash leaves no files that belong to nobody.
func (s *Server) remove(ctx context.Context, one *userSession) error {
	ctx = context.WithoutCancel(ctx)
	err := s.end(one)
	if errors.Is(err, errLeft) {
		return err
	}
	// Held to the end, or a next lease could open the session while its files are deleted.
	defer one.holdFiles()()
	one.mu.Lock()
	left := one.left
	one.mu.Unlock()
	if left || s.held(one) != nil { // it has gone meanwhile
		return errLeft
	}
	err = errors.Join(err, s.withdrawApprovals(ctx, one.record))
	one.closeEndpoints()
	// Once it has expired, it cannot go on with no files, and a removal that is cut short is finished later.
	over := one.stored()
	over.Expires = time.Now()
	if !store.Refused(err) {
		if unmarked := s.Own.UpdateSession(ctx, over); store.Refused(unmarked) { // not for a full disk, which this is the way to free
			err = errors.Join(err, unmarked)
		}
	}
	if !store.Refused(err) {
		err = errors.Join(err, s.removeFiles(one.record.ID, s.folderOf(one.record)), s.Own.RemoveSession(ctx, one.record.ID))
	}
	if one.record.Folder == "" {
		s.Runtime.CollectSoon()
	}
	s.forget(one)
	one.user.noteFreed()
	return s.failure(err)
}

// StopProcess is a person's stop button, which no rule or quota of calls holds back.
func (s *Server) StopProcess(ctx context.Context, r *api.StopProcessRequest) (*api.StopProcessResponse, error) {
	one, err := s.find(ctx, r.Session)
	if err != nil {
		return nil, err
	}
	if owned := one.owned(); owned != nil {
		if job, err := owned.Jobs.Find(r.Process); err == nil {
			job.Stop(ctx)
			s.Logger.Info("process stopped", "user", one.record.User, "session", one.record.ID, "process", job.ID, "by", callerOf(ctx).name)
			return new(api.StopProcessResponse), nil
		}
	}
	return nil, status(connect.CodeNotFound, "the session has no process %.40q", r.Process)
}
