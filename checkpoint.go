package mitten

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/checkpoint"
)

// A Checkpoint is a state of a session's files. It belongs to the session's user, and outlasts the session.
// Wherever one is named, its ID or its Name will do.
type Checkpoint struct {
	ID, Name string
	Created  time.Time
	// Image is empty for one of a session on the host's system.
	Image string
}

// Errors about a checkpoint's id or name wrap these.
var (
	ErrNoCheckpoint     = checkpoint.ErrNotFound
	ErrCheckpointExists = checkpoint.ErrExists
)

func publicCheckpoint(c checkpoint.Checkpoint, err error) (Checkpoint, error) {
	if err != nil {
		return Checkpoint{}, hint.SpellOut(err)
	}
	return Checkpoint{c.ID, c.Name, c.Created, c.Base.Image}, nil
}

// WithImage runs the session's commands on an OCI image, in place of the config's or the host's system. ref is a registry
// reference, oci:FOLDER or docker-archive:FILE. A session that is given no folder has a workspace of its own.
func WithImage(ref string) SessionOption { return func(s *sessionSettings) { s.Image = ref } }

// WithCheckpoint starts the session from one of its user's checkpoints, with that one's variables. Give it no folder.
func WithCheckpoint(ref string) SessionOption { return func(s *sessionSettings) { s.Checkpoint = ref } }

// WithWorkdir sets where commands see the workspace. For one of the session's own, the default is the image's working folder.
func WithWorkdir(dir string) SessionOption { return func(s *sessionSettings) { s.Workdir = dir } }

// WithEnv adds NAME=value entries to the environment of the session's commands.
func WithEnv(entries ...string) SessionOption {
	return func(s *sessionSettings) { s.Env = append(s.Env, entries...) }
}

// Checkpoint keeps the files of a session that has a workspace of its own. Its processes
// pause meanwhile, and are no part of it. name may be empty, and must not be taken.
func (s *Session) Checkpoint(ctx context.Context, name string) (Checkpoint, error) {
	return publicCheckpoint(s.inner.Checkpoint(ctx, name))
}

// Restore ends the session's processes, and replaces its files with those of a checkpoint of the same image.
func (s *Session) Restore(ctx context.Context, ref string) error {
	c, err := s.inner.FindCheckpoint(ref)
	if err == nil {
		err = s.inner.Restore(ctx, c)
	}
	return hint.SpellOut(err)
}

// Fork opens a session with this one's options, and its files as they are now. Neither sees the other's later changes.
func (s *Session) Fork(ctx context.Context) (*Session, error) {
	inner, err := s.inner.Fork(ctx)
	if err != nil {
		return nil, hint.SpellOut(err)
	}
	return &Session{inner}, nil
}

// Checkpoints are those of one user.
type Checkpoints struct {
	store checkpoint.Store
	user  string
}

// Checkpoints returns those of the user whom [WithUser] names, or with "" of this process's account.
func (rt *Runtime) Checkpoints(user string) Checkpoints {
	return Checkpoints{rt.inner.Checkpoints(), cmp.Or(user, hostfs.AccountName())}
}

// List returns them, oldest first.
func (c Checkpoints) List() (list []Checkpoint, err error) {
	all, err := c.store.List(c.user)
	for _, one := range all {
		public, _ := publicCheckpoint(one, nil)
		list = append(list, public)
	}
	return list, hint.SpellOut(err)
}

// Delete removes one. The sessions that started from it, and later checkpoints, keep their files.
func (c Checkpoints) Delete(ref string) error { return hint.SpellOut(c.store.Delete(c.user, ref)) }

// Export writes one as a file that holds all that another machine needs, its image included.
func (c Checkpoints) Export(ctx context.Context, ref string, w io.Writer) error {
	found, err := c.store.Find(c.user, ref)
	if err == nil {
		err = c.store.Export(ctx, found, w)
	}
	return hint.SpellOut(err)
}

// Import reads such a file. name, unless empty, replaces the one that it was exported with.
func (c Checkpoints) Import(ctx context.Context, name string, r io.Reader) (Checkpoint, error) {
	return publicCheckpoint(c.store.Import(ctx, r, checkpoint.ImportOptions{User: c.user, Name: name}))
}
