package scope

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/tool"
)

// Origin says where a session's files come from, if not from the host alone.
type Origin struct {
	// Find, unless nil, gives what its volume starts from. It may take as long as a pull.
	Find func(context.Context) (layer.Base, error)
	// ID names a volume that outlasts the session. If that exists, it is used as it is.
	ID string
	// Own says that Mitten made the workspace, so that a volume may hold it.
	Own bool
	// Workdir, if set, is where sandboxes see the workspace.
	Workdir string
}

// files is a session's volume. Its lock is apart from the scope's, since history needs the volume while a sandbox closes.
type files struct {
	// finding is held during a pull, which a caller can give up waiting for.
	finding chan struct{}

	mu     sync.Mutex
	volume *volume.Volume
	closed bool
}

func (f *files) current() *volume.Volume {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.volume
}

// Volume returns the session's volume, or nil if it has none. The first use opens it, and may pull its image.
// Its errors are of type *tool.Error.
func (s *Scope) Volume(ctx context.Context) (*volume.Volume, error) {
	o := s.Origin
	if v := s.files.current(); v != nil || o.Find == nil && !s.hasLasting() {
		return v, nil
	}
	select {
	case s.files.finding <- struct{}{}:
		defer func() { <-s.files.finding }()
	case <-ctx.Done():
		return nil, tool.Errorf(tool.Unavailable, "the session's image is still being fetched")
	}
	if v := s.files.current(); v != nil {
		return v, nil
	}
	var base *layer.Base
	var err error
	if !s.hasLasting() {
		base = new(layer.Base)
		*base, err = o.Find(ctx)
	}
	var v *volume.Volume
	if err == nil {
		v, err = s.OpenVolume(base)
	}
	if err != nil {
		return nil, tool.Errorf(tool.Unavailable, "%v", err)
	}
	return v, nil
}

func (s *Scope) hasLasting() bool { return s.Origin.ID != "" && volume.Exists(s.State(), s.Origin.ID) }

// OpenVolume gives a session that has none its volume. base is nil for a lasting one that exists. Sandboxes that run already do not see it.
func (s *Scope) OpenVolume(base *layer.Base) (*volume.Volume, error) {
	o := volume.Options{State: s.State(), ID: s.Origin.ID}
	if s.Origin.Own {
		o.StandIn = hostfs.Real(s.Policy.Workspace)
	}
	if base != nil {
		placed := *base
		if volume.CheckWorkdir(placed.Workdir) != nil {
			placed.Workdir = volume.DefaultWorkdir
		}
		placed.Workdir = cmp.Or(s.Origin.Workdir, placed.Workdir)
		o.Base = &placed
	}
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	if s.files.closed {
		return nil, errClosed
	} else if s.files.volume != nil {
		return nil, errors.New("the session has a volume already")
	}
	v, err := volume.Open(o)
	if err != nil {
		return nil, fmt.Errorf("cannot open the session's files: %w", err)
	}
	s.files.volume = v
	return v, nil
}

// Workdir is where commands see the workspace, unless a grant's at says otherwise. With an image, that is known once the volume is open.
func (s *Scope) Workdir() string {
	if v := s.files.current(); v != nil && v.StandIn() != "" {
		return v.Workdir()
	}
	return cmp.Or(s.Origin.Workdir, s.Policy.Workspace)
}

// workspaceVolume returns the volume if it holds the workspace, and where that is to be shown.
func (s *Scope) workspaceVolume(ctx context.Context) (_ *volume.Volume, workdir string, err error) {
	if !s.Origin.Own {
		return nil, s.Origin.Workdir, nil
	}
	v, err := s.Volume(ctx)
	if v == nil {
		return nil, s.Origin.Workdir, err
	}
	return v, v.Workdir(), nil
}

// ownFiles is how history reaches a workspace that may come to lie in a volume.
type ownFiles struct{ *Scope }

func (s ownFiles) View() (*os.File, error) {
	v, _, err := s.workspaceVolume(context.Background())
	if v == nil {
		return nil, err
	}
	return v.View()
}

// closeVolume follows the end of all sandboxes.
func (s *Scope) closeVolume() error {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	v := s.files.volume
	if s.files.closed, s.files.volume = true, nil; v == nil {
		return nil
	}
	return v.Close()
}
