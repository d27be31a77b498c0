package server

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"path/filepath"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// CreateCheckpoint keeps a session's files, unless that would take the user over a quota.
func (s *Server) CreateCheckpoint(ctx context.Context, r *api.CreateCheckpointRequest) (*api.CreateCheckpointResponse, error) {
	one, running, err := s.useFor(ctx, r.Session, "session:checkpoint")
	if err != nil {
		return nil, err
	}
	made, err := one.user.addCheckpoint(ctx, one.record.ID, func() (checkpoint.Checkpoint, error) { return running.CheckpointInto(ctx, s.catalog(ctx), r.Name) })
	return &api.CreateCheckpointResponse{Checkpoint: checkpointOf(made)}, s.checkpointFailure(err)
}

// addCheckpoint runs add in a turn of the user's, and within their quotas.
func (u *user) addCheckpoint(ctx context.Context, session string, add func() (checkpoint.Checkpoint, error)) (made checkpoint.Checkpoint, err error) {
	s := u.server
	release, err := u.admit(ctx, session, tool.Entry{}, false)
	if err != nil {
		return made, err
	}
	defer release()
	defer u.adding.Add(-1)
	adding := u.adding.Add(1) // before the count, so that two at once cannot both take the last place
	if count, err := s.catalog(ctx).Count(u.name); err != nil {
		return made, err
	} else if count+int(adding) > s.quotas.Checkpoints {
		return made, status(connect.CodeResourceExhausted, "%s may have %d checkpoints (serve.quotas.checkpoints): delete one first", u.name, s.quotas.Checkpoints)
	}
	if made, err = add(); err == nil && !u.hasRoomFor(made.Base) {
		err = errors.Join(u.noRoom(), s.catalog(context.WithoutCancel(ctx)).Delete(u.name, made.ID))
		u.measureDisk()
	} else if err != nil {
		s.Runtime.CollectSoon() // its layers may be on the disk, with nothing that lists them
	}
	return made, err
}

// hasRoomFor counts the newest layer of a Base that a file already names.
func (u *user) hasRoomFor(base layer.Base) bool {
	if !u.server.shared() || len(base.Layers) == base.ImageLayers {
		return true
	}
	u.disk.guessed.Add(u.sizeOfTree(filepath.Join(layer.Store{State: u.server.State}.Folder(), base.Layers[len(base.Layers)-1])))
	return !u.full()
}

func (u *user) noRoom() error {
	return status(connect.CodeResourceExhausted, "a copy of the session's changes would take %s over the disk quota (serve.quotas.disk): delete files or checkpoints first", u.name)
}

// findCheckpoint returns one of the caller's that this server allows, and keeps its layers until release.
func (s *Server) findCheckpoint(ctx context.Context, ref string) (c checkpoint.Checkpoint, release func(), err error) {
	if c, err = s.catalog(ctx).Find(callerOf(ctx).name, ref); err == nil {
		err = s.allowSystem(c.Base.Image)
	}
	if err == nil && c.Base.Image == "" && c.Base.ImageID != "" {
		err = status(connect.CodePermissionDenied, "the checkpoint does not say which image it is of")
	}
	if err == nil {
		release, err = s.catalog(ctx).Hold(c)
	}
	return c, release, s.checkpointFailure(err)
}

// inherit gives a new session the image and variables of its checkpoint. Its own variables win.
func inherit(r *store.Session, c checkpoint.Checkpoint) {
	env := map[string]string{}
	for _, entry := range c.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	maps.Copy(env, r.Env)
	r.Image, r.Env = c.Base.Image, env
}

// RestoreSession takes no turn, since it ends the session's calls and frees what they wrote.
func (s *Server) RestoreSession(ctx context.Context, r *api.RestoreSessionRequest) (*api.RestoreSessionResponse, error) {
	if r.Session == "" {
		return nil, status(connect.CodeInvalidArgument, "name the session to restore, since its files are replaced")
	}
	one, running, err := s.useFor(ctx, r.Session, "session:restore")
	if err != nil {
		return nil, err
	} else if one.record.ReadOnly {
		return nil, status(connect.CodePermissionDenied, "the session is read-only: start another from the checkpoint")
	}
	c, release, err := s.findCheckpoint(ctx, r.Checkpoint)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := running.Restore(ctx, c); err != nil {
		return nil, s.checkpointFailure(err)
	}
	s.startedFrom(ctx, one, c)
	s.Runtime.CollectSoon()
	one.user.noteFreed()
	err = s.prepare(context.WithoutCancel(ctx), one, running)
	return &api.RestoreSessionResponse{Session: s.describe(ctx, one.stored())}, err
}

// ForkSession makes a session with the files and settings of another.
func (s *Server) ForkSession(ctx context.Context, r *api.ForkSessionRequest) (*api.ForkSessionResponse, error) {
	ttl, err := ttlOf(r.Ttl)
	if err != nil {
		return nil, err
	}
	one, running, err := s.useFor(ctx, r.Session, "session:fork")
	if err != nil {
		return nil, err
	}
	record := one.stored()
	record.ID, record.Name, record.Labels = rand.Text(), r.Name, map[string]string{}
	maps.Copy(record.Labels, one.record.Labels)
	maps.Copy(record.Labels, r.Labels)
	if err := s.check(record); err != nil {
		return nil, err
	}
	peer, done, err := s.choose(ctx, record.ID, false)
	if err != nil {
		return nil, err
	} else if done != nil {
		defer done()
	}
	endTurn, err := one.admit(ctx, tool.Entry{}, false)
	if err != nil {
		return nil, s.checkpointFailure(err)
	}
	defer endTurn()
	c, release, err := running.Snapshot(ctx)
	if err != nil {
		return nil, s.checkpointFailure(err)
	}
	defer s.Runtime.CollectSoon() // if no session comes of it
	defer release()
	if ttl > 0 {
		record.Expires = time.Now().Add(ttl)
	}
	twin, err := s.start(ctx, record, &c.Base)
	if err != nil {
		return nil, err
	} else if !one.user.hasRoomFor(c.Base) {
		return nil, errors.Join(one.user.noRoom(), s.remove(ctx, twin))
	}
	if peer != nil {
		if err := s.sendOn(ctx, twin); err != nil {
			return nil, errors.Join(err, s.remove(ctx, twin))
		}
	}
	return &api.ForkSessionResponse{Session: s.describe(ctx, twin.stored())}, nil
}

// sendOn rests a fork, which can only be made beside its parent, so that its first request takes it where there is room.
// If that fails, it may stay while this replica has any.
func (s *Server) sendOn(ctx context.Context, twin *userSession) error {
	err := s.rest(ctx, twin, 0)
	if err == nil || errors.Is(err, errInUse) || errors.Is(err, errLeft) { // a drain has taken it
		return nil
	}
	peer, done, full := s.choose(ctx, twin.record.ID, true)
	if peer != nil || full != nil {
		return s.failure(err)
	}
	done()
	return nil
}

// ListCheckpoints lists the caller's own, whatever their role.
func (s *Server) ListCheckpoints(ctx context.Context, _ *api.ListCheckpointsRequest) (*api.ListCheckpointsResponse, error) {
	all, err := s.catalog(ctx).List(callerOf(ctx).name)
	list := new(api.ListCheckpointsResponse)
	for _, c := range all {
		list.Checkpoints = append(list.Checkpoints, checkpointOf(c))
	}
	return list, s.checkpointFailure(err)
}

// DeleteCheckpoint deletes one of the caller's.
func (s *Server) DeleteCheckpoint(ctx context.Context, r *api.DeleteCheckpointRequest) (*api.DeleteCheckpointResponse, error) {
	u := callerOf(ctx).user
	if err := s.catalog(ctx).Delete(u.name, r.Checkpoint); err != nil {
		return nil, s.checkpointFailure(err)
	}
	s.Runtime.CollectSoon() // in case the store was busy
	u.noteFreed()
	_ = s.recordEvent(ctx, "checkpoint:delete", map[string]string{"checkpoint": r.Checkpoint}, nil) // it logs a failure
	return new(api.DeleteCheckpointResponse), nil
}

func checkpointOf(c checkpoint.Checkpoint) *api.Checkpoint {
	return &api.Checkpoint{Id: c.ID, Name: c.Name, Created: timestamppb.New(c.Created), Image: text(c.Base.Image)}
}

// checkpointFailure is [Server.failure] for work on checkpoints.
func (s *Server) checkpointFailure(err error) error {
	refusal, refused := errors.AsType[*tool.Error](err)
	code := connect.CodeFailedPrecondition
	switch _, is := errors.AsType[*connect.Error](err); {
	case is:
		return err
	case errors.Is(err, checkpoint.ErrNotFound):
		code = connect.CodeNotFound
	case errors.Is(err, checkpoint.ErrExists):
		code = connect.CodeAlreadyExists
	case errors.Is(err, checkpoint.ErrInvalid), refused && refusal.Code == tool.InvalidArguments:
		code = connect.CodeInvalidArgument
	case errors.Is(err, checkpoint.ErrLimit), refused && refusal.Code == tool.LimitExceeded:
		code = connect.CodeResourceExhausted
	case !refused:
		return s.failure(err)
	}
	if refused {
		return status(code, "%s", strings.TrimSuffix(refusal.Message+": "+refusal.Hint, ": "))
	}
	return status(code, "%s", hint.Text(err))
}
