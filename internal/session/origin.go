package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/session/scope"
)

// temporary is where the stand-ins lie for workspaces that go with their sessions. No user can have that name.
func temporary(state string) string { return filepath.Join(state, "users", ".temporary") }

// origin says where the files of a session in that workspace come from.
func (s *Session) origin(workspace string) (o scope.Origin, err error) {
	t, state := s.terms, s.runtime.sandbox.State
	if o.Own = t.Own; t.Workdir != "" {
		if err := volume.CheckWorkdir(t.Workdir); err != nil {
			return o, err
		}
		o.Workdir = path.Clean(t.Workdir)
	}
	if t.Lasting {
		o.ID = s.id
	}
	switch ref := cmp.Or(t.Image, s.runtime.options.Config.Image); {
	case t.Base != nil && t.Image != "":
		return o, errors.New("a session starts from an image or from a checkpoint, and not from both")
	case t.Base != nil && !t.Own:
		return o, errors.New("a session that starts from a checkpoint has a workspace of its own: name no folder")
	case t.Base != nil:
		o.Find = func(context.Context) (layer.Base, error) { return *t.Base, nil }
	case ref != "":
		o.Find = func(ctx context.Context) (layer.Base, error) {
			return image.Store{State: state}.Get(ctx, ref, t.Progress)
		}
		// It may have files from before the config named an image, which a volume would cover.
		o.Own = t.Own && (t.Lasting && volume.Exists(state, s.id) || isEmpty(workspace))
	}
	return o, nil
}

func isEmpty(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// claimWorkspace makes one for a session that is to have its own and names none.
func (s *Session) claimWorkspace() (err error) {
	if !s.terms.Own || s.terms.Workspace != "" {
		return nil
	}
	if s.claimed, err = hostfs.Claim(temporary(s.runtime.sandbox.State)); err != nil {
		return fmt.Errorf("cannot make a workspace: %w", err)
	}
	s.terms.Workspace = s.claimed.Name()
	return nil
}

func (s *Session) releaseWorkspace() (err error) {
	if s.claimed == nil {
		return nil
	}
	if s.scope != nil {
		err = s.scope.Store.Forget(s.scope.Place())
	}
	return errors.Join(err, hostfs.Release(s.claimed))
}

// Prepare opens the session's volume now, where otherwise its first call would. That may pull its image.
func (s *Session) Prepare(ctx context.Context) error {
	_, err := s.scope.Volume(ctx)
	return err
}
