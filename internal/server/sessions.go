package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"path/filepath"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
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
	record := store.Session{Name: r.Name, ReadOnly: r.ReadOnly}
	if r.Name != "" && !token.IsName(r.Name) {
		return nil, status(connect.CodeInvalidArgument, "%.80q cannot name a session: %s", r.Name, token.NameRule)
	}
	if r.Folder != "" {
		record.Folder = filepath.Clean(r.Folder)
	}
	if len(r.Policy.GetFields()) > 0 {
		block, err := json.Marshal(r.Policy.AsMap())
		if err != nil || len(block) > maxPolicy {
			return nil, status(connect.CodeInvalidArgument, "policy: it must be JSON of at most %d KiB", maxPolicy>>10)
		}
		record.Policy = string(block)
	}
	one, err := s.create(ctx, record)
	if err != nil {
		return nil, err
	}
	if _, err := s.open(one); err != nil {
		return nil, errors.Join(err, s.remove(ctx, one))
	}
	return &api.CreateSessionResponse{Session: s.describe(ctx, one.record)}, nil
}

func (s *Server) create(ctx context.Context, r store.Session) (*userSession, error) {
	c := callerOf(ctx)
	r.ID, r.User, r.Created, r.Folder = rand.Text(), c.name, time.Now(), cmp.Or(r.Folder, s.Workspace)
	if _, err := s.policyOf(r); err != nil {
		return nil, err
	}
	// Known before it is stored, so that no request takes it for an old one.
	one := &userSession{record: r, user: c.user, fresh: true, inflight: map[string]*inflightCall{}}
	s.mu.Lock()
	s.sessions[r.ID] = one
	s.mu.Unlock()
	err := s.Own.AddSession(ctx, r, s.quotas.Sessions)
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
	delete(s.sessions, one.record.ID)
	s.forgotten++
}

// GetSession describes one session.
func (s *Server) GetSession(ctx context.Context, r *api.GetSessionRequest) (*api.GetSessionResponse, error) {
	one, err := s.find(ctx, r.Session)
	if err != nil {
		return nil, err
	}
	return &api.GetSessionResponse{Session: s.describe(ctx, one.record)}, nil
}

// ListSessions describes those that the caller oversees.
func (s *Server) ListSessions(ctx context.Context, _ *api.ListSessionsRequest) (*api.ListSessionsResponse, error) {
	records, err := s.Own.Sessions(ctx, callerOf(ctx).filter())
	if err != nil {
		return nil, s.failure(err)
	}
	list := new(api.ListSessionsResponse)
	for _, record := range records {
		list.Sessions = append(list.Sessions, s.describe(ctx, record))
	}
	return list, nil
}

func (s *Server) describe(ctx context.Context, r store.Session) *api.Session {
	out := &api.Session{Id: r.ID, Name: r.Name, User: r.User, Workspace: text(s.workspaceOf(r)), Created: timestamppb.New(r.Created)}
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
	one, err := s.find(ctx, r.Session)
	if err != nil {
		return nil, err
	}
	err = s.remove(ctx, one)
	s.recordClose(context.WithoutCancel(ctx), one.record, err)
	return new(api.CloseSessionResponse), err
}

// remove takes the record last, so that a crash leaves no files that belong to nobody.
func (s *Server) remove(ctx context.Context, one *userSession) error {
	ctx = context.WithoutCancel(ctx)
	err := errors.Join(one.end(), s.withdrawApprovals(ctx, one.record))
	one.closeEndpoints()
	if one.record.Folder == "" {
		err = errors.Join(err, s.history.Forget(s.placeOf(one.record)))
	}
	for _, dir := range s.foldersOf(one.record) {
		err = errors.Join(err, hostfs.RemoveTree(dir))
	}
	err = errors.Join(err, s.Own.RemoveSession(ctx, one.record.ID))
	s.forget(one)
	if one.user.room() < 0 {
		one.user.measureDisk()
	}
	one.user.watchDisk()
	s.Logger.Info("session closed", "user", one.record.User, "session", one.record.ID, "by", callerOf(ctx).name)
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
