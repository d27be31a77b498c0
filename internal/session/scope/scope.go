// Package scope holds what one session owns, and hands it to Mitten's own tools as a [Call].
package scope

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Scope is one session's sandbox and scratch space.
type Scope struct {
	// Policy has an absolute workspace, and does not change.
	Policy policy.Policy
	// Logger gets the sandbox's notices. Set it before the first call.
	Logger *slog.Logger
	// Secrets starts empty. Set it before the first call.
	Secrets *secrets.Set

	// User is who the session's calls are made by. Set it before the first call.
	User string

	// Shared is a cluster's store, or nil. Set it before the first call.
	Shared store.Shared
	// SyncTools, if a provider sets it, fetches what other replicas have changed that bears on the tool of that name, or for "" on any.
	SyncTools func(ctx context.Context, name string) error

	// Store holds earlier history too where no new is kept. Set it before the first call.
	Store *history.Store
	// Progress, unless nil, hears of the pulls of tools' images. Set it before the first call.
	Progress func(image.Progress)
	// Origin does not change. Set it before the first call.
	Origin Origin
	Seen   Seen
	Jobs   jobs.Table
	Tasks  Tasks
	// Values holds what tools keep between calls, under keys of their own types. Nothing in it is closed.
	Values sync.Map

	options box.Options
	place   history.Workspace
	files   files
	// confined holds, by name, the Confinement of each tool that has a sandbox of its own.
	confined sync.Map

	mu      sync.Mutex
	box     *box.Box
	gateway *gateway.Gateway
	folder  *os.File // open and locked while the session lives
	sides   map[string]*side
	logged  []string
	closed  bool
}

// New returns a Scope that has started nothing yet. options.State must be set.
func New(p policy.Policy, options box.Options) *Scope {
	s := &Scope{
		Policy: p, Logger: slog.Default(), Secrets: secrets.New(nil, p, nil), sides: map[string]*side{},
		place: history.Workspace{Path: hostfs.Real(p.Workspace), ID: options.WorkspaceID}, files: files{finding: make(chan struct{}, 1)},
	}
	s.place.Volume = ownFiles{s}
	options.Place = s.place
	s.options = options
	return s
}

// sessions is where, in the state folder, each session has a folder while it lives.
const sessions = "sessions"

// Sweep removes the folders of sessions whose process has died.
func Sweep(state string) {
	hostfs.Sweep(filepath.Join(state, sessions))
	volume.Sweep(state)
}

var errClosed = tool.Errorf(tool.Unavailable, "the session is closed")

// Box returns the session's sandbox. It starts one on first use, and again
// after one has died. Its errors are of type *tool.Error.
func (s *Scope) Box(ctx context.Context) (*box.Box, error) {
	secrets, err := s.Resolve(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := s.Volume(ctx); err != nil { // without the lock, as it may pull
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.box != nil {
		s.logNotices(s.box)
		replaced, busy := s.box.Replaced(), alive(s.box) && !s.box.Idle()
		if alive(s.box) && replaced == nil {
			return s.box, nil
		}
		_ = s.box.Close()
		s.box = nil
		if replaced != nil && busy {
			return nil, tool.Errorf(tool.Unavailable, "%v, so the sandbox was ended with all that ran in it", replaced).
				WithHint("make the call again, and start again what you still need")
		}
	}
	if s.folder == nil {
		folder, err := hostfs.Claim(filepath.Join(s.options.State, sessions))
		if err != nil {
			return nil, tool.Errorf(tool.Unavailable, "cannot use the state folder: %v", err).
				WithHint("choose a writable one with --state or $XDG_STATE_HOME")
		}
		s.folder, s.options.Output = folder, folder.Name()
	}
	options := s.options
	options.Secrets, options.Volume = secrets, s.files.current()
	if options.Workspace, options.Workdir, err = s.workspaceVolume(ctx); err != nil {
		return nil, err
	}
	sb, err := box.Start(ctx, s.Policy, options)
	if err != nil {
		return nil, tool.Errorf(tool.Unavailable, "%v", err)
	}
	s.box = sb
	s.logNotices(sb)
	return sb, nil
}

// logNotices logs each notice once, however often the sandbox is started.
func (s *Scope) logNotices(sb *box.Box) {
	for _, notice := range sb.Notices() {
		if !slices.Contains(s.logged, notice) {
			s.logged = append(s.logged, notice)
			s.Logger.Warn(notice)
		}
	}
}

// OutputDir is the host folder that the sandbox sees at OutputAt.
// It exists once Box has succeeded.
func (s *Scope) OutputDir() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.options.Output
}

// OutputAt is where the sandbox sees OutputDir.
func (s *Scope) OutputAt() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.options.OutputAt()
}

// Kind is that of the session's sandbox.
func (s *Scope) Kind() box.Kind { return box.KindOf(s.options.Isolation) }

// State is the state folder.
func (s *Scope) State() string { return s.options.State }

// Close ends all that the session owns.
func (s *Scope) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.closeSides()

	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.box != nil {
		s.logNotices(s.box)
		err = s.box.Close()
	}
	if s.gateway != nil {
		s.gateway.Close()
	}
	if s.folder != nil {
		err = errors.Join(err, hostfs.Release(s.folder))
	}
	s.box, s.gateway, s.folder = nil, nil, nil
	return errors.Join(err, s.closeVolume())
}
