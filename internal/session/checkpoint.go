package session

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

// Checkpoints returns those of the runtime's state folder.
func (rt *Runtime) Checkpoints() checkpoint.Store { return checkpoint.Store{State: rt.sandbox.State} }

// Checkpoint keeps the session's files as they are now. name may be empty. Its processes pause meanwhile.
func (s *Session) Checkpoint(ctx context.Context, name string) (checkpoint.Checkpoint, error) {
	return s.CheckpointInto(ctx, s.runtime.Checkpoints(), name)
}

// CheckpointInto is [Session.Checkpoint] for a server, which may list it elsewhere.
func (s *Session) CheckpointInto(ctx context.Context, store checkpoint.Catalog, name string) (c checkpoint.Checkpoint, err error) {
	err = s.onFiles(ctx, "session:checkpoint", map[string]string{"name": name}, func(ctx context.Context) error {
		if err := store.CheckNew(s.user, name); err != nil {
			return err
		}
		base, release, err := s.take(ctx)
		if err != nil {
			return err
		}
		defer release()
		c, err = store.Save(checkpoint.Checkpoint{Name: name, User: s.user, Base: base, Env: slices.Clone(s.terms.Env), Session: s.id})
		return err
	})
	return c, err
}

// Snapshot is [Session.Checkpoint] for a fork, and lists nothing. Call release once the new session is prepared.
func (s *Session) Snapshot(ctx context.Context) (c checkpoint.Checkpoint, release func(), err error) {
	c = checkpoint.Checkpoint{User: s.user, Env: slices.Clone(s.terms.Env)}
	err = s.onFiles(ctx, "session:fork", map[string]string{}, func(ctx context.Context) (err error) {
		c.Base, release, err = s.take(ctx)
		return err
	})
	if err != nil {
		return checkpoint.Checkpoint{}, nil, err
	}
	return c, release, nil
}

// FindCheckpoint returns one of the session's user's.
func (s *Session) FindCheckpoint(ref string) (checkpoint.Checkpoint, error) {
	return s.runtime.Checkpoints().Find(s.user, ref)
}

func (s *Session) take(ctx context.Context) (_ layer.Base, release func(), err error) {
	from, err := s.scope.Source(ctx)
	if err != nil {
		return layer.Base{}, nil, err
	}
	return s.runtime.Checkpoints().Take(ctx, from, &s.chain)
}

// Restore ends the session's processes, and replaces its files with a checkpoint's. It keeps its own variables and workdir.
func (s *Session) Restore(ctx context.Context, c checkpoint.Checkpoint) error {
	return s.onFiles(ctx, "session:restore", map[string]string{"checkpoint": c.ID, "name": c.Name}, func(ctx context.Context) error {
		if c.User != s.user {
			return checkpoint.ErrNotFound
		}
		v, err := s.scope.Volume(ctx)
		if err != nil {
			return err
		}
		// Its tools, and what asks for approval, were settled by its system.
		if v == nil && c.Base.ImageID != "" || v != nil && v.Base().ImageID != c.Base.ImageID {
			return tool.Errorf(tool.InvalidArguments, "the checkpoint is of another image than this session's").WithHint("start a new session from it")
		}
		release, err := s.runtime.Checkpoints().Hold(c)
		if err != nil {
			return err
		}
		defer release()
		defer s.leaveLayers()
		s.chain = checkpoint.Chain{}
		return s.scope.Restore(ctx, c.Base)
	})
}

// onFiles does work on all of the session's files, one piece at a time, and records it as a call.
func (s *Session) onFiles(ctx context.Context, name string, args map[string]string, work func(context.Context) error) error {
	ctx, leave, err := s.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	state, err := s.runtime.state()
	if err != nil {
		return unrecorded(err)
	}
	r := audit.Record{ID: rand.Text(), Time: time.Now(), User: s.user, Session: s.id, Workspace: s.Workspace(), Tool: name, Decision: "allow", DecidedBy: s.user}
	r.Arguments, _ = yamlfile.JSON(args) // plain data always encodes
	if err := state.log.Begin(ctx, &r); ctx.Err() != nil && err != nil {
		return ctx.Err()
	} else if store.Refused(err) {
		return err // a server tells its client to try again
	} else if err != nil {
		return unrecorded(err)
	}
	switch {
	case !s.scope.Origin.Own:
		err = tool.Errorf(tool.Unavailable, "this session works in a folder of the host's, which no checkpoint holds or replaces").
			WithHint("open it with an image or a checkpoint and no folder; history can undo calls in a folder")
	case !s.scope.Kind().Mounts:
		err = tool.Errorf(tool.Unavailable, "checkpoints need mounts, which this kind of isolation cannot make").WithHint("use isolation: namespaces or gvisor")
	default:
		s.checkpointing.Lock()
		s.layered, err = true, work(ctx)
		s.checkpointing.Unlock()
	}
	if r.Outcome, r.Duration = "ok", time.Since(r.Time); err != nil {
		e := coded(err)
		r.Outcome, r.Error = string(e.Code), e.Message
	}
	if err := state.log.End(context.WithoutCancel(ctx), &r); err != nil {
		s.scope.Logger.Error("cannot complete an audit record", "id", r.ID, "error", err)
	}
	return err
}
