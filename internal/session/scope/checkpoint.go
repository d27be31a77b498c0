package scope

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/tool"
)

// freezeTimeout bounds the wait for all that writes to pause.
const freezeTimeout = 30 * time.Second

var errBusy = tool.Errorf(tool.Timeout, "the session's processes and file operations did not pause within %v", freezeTimeout).
	WithHint("answer any call that waits for approval, and try again")

// Source returns where the files of a session with its own workspace lie. It must not overlap with [Scope.Restore].
func (s *Scope) Source(ctx context.Context) (checkpoint.Source, error) {
	from := checkpoint.Source{Freeze: func() (func(), error) { return s.freeze(ctx) }}
	v, err := s.Volume(ctx)
	if err != nil {
		return from, err
	} else if v != nil {
		from.Base, from.Upper = v.Base(), v.Upper()
		return from, nil
	}
	sb, err := s.Box(ctx) // its plan chooses the home folder
	if err != nil {
		return from, err
	}
	from.Base.Workdir, from.Workspace, from.Home = s.Workdir(), s.Policy.Workspace, sb.HomeOnHost()
	return from, nil
}

// holdBoxes returns all sandboxes, and keeps others from starting until release.
func (s *Scope) holdBoxes(ctx context.Context) (boxes []*box.Box, release func(), err error) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		if s.closed {
			s.mu.Unlock()
			return nil, nil, errClosed
		}
		var held []*side
		release = func() {
			for _, slot := range held {
				slot.mu.Unlock()
			}
			s.mu.Unlock()
		}
		boxes = []*box.Box{s.box}
		for _, slot := range s.sides {
			if slot.mu.TryLock() { // one that is starting needs the scope's lock to finish
				held, boxes = append(held, slot), append(boxes, slot.box)
			}
		}
		if len(held) == len(s.sides) {
			return slices.DeleteFunc(boxes, func(sb *box.Box) bool { return sb == nil }), release, nil
		}
		release()
	}
	return nil, nil, context.Cause(ctx)
}

// holdChanges waits for the broker or an undo to finish a change, and keeps them from the next.
func (s *Scope) holdChanges(ctx context.Context) (release func(), err error) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		switch held, err := hostfs.TryFile(history.LockFile(s.State(), s.place)); {
		case err == nil:
			return func() { hostfs.Unlock(held) }, nil
		case errors.Is(err, fs.ErrNotExist): // neither has begun one
			return func() {}, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

func (s *Scope) freeze(ctx context.Context) (thaw func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, freezeTimeout, errBusy)
	defer cancel()
	boxes, release, err := s.holdBoxes(ctx)
	if err != nil {
		return nil, err
	}
	held := []func(){release}
	thaw = func() {
		for _, release := range slices.Backward(held) {
			release()
		}
	}
	var steps []func(context.Context) (func(), error)
	for _, sb := range boxes {
		steps = append(steps, sb.Freeze)
	}
	for _, step := range append(steps, s.holdChanges) {
		if release, err = step(ctx); err != nil {
			thaw()
			return nil, err
		}
		held = append(held, release)
	}
	return thaw, nil
}

// Restore ends all processes of a session with its own workspace, and starts its files over from a Base. If it fails, they are as they were.
func (s *Scope) Restore(ctx context.Context, base layer.Base) error {
	v, err := s.Volume(ctx)
	if err == nil && v == nil {
		_, err = s.Box(ctx) // its plan says which home folder to drop
	}
	if err != nil {
		return err
	}
	boxes, release, err := s.holdBoxes(ctx)
	if err != nil {
		return err
	}
	defer release()
	for _, sb := range boxes {
		sb.Kill() // what they would clean up is about to go
		_ = sb.Close()
	}
	resume, err := s.holdChanges(ctx)
	if err != nil {
		return err
	}
	defer resume()
	if base.Workdir = s.Workdir(); v != nil {
		err = v.Reset(base)
	} else {
		_, err = s.OpenVolume(&base)
	}
	if err != nil {
		return err
	}
	s.Seen.Follow(nil)
	// What stays does no harm: an undo refuses files that have changed since, and the volume covers the plain ones.
	if err = s.Store.Forget(s.place); v == nil {
		err = errors.Join(err, s.dropPlainFiles())
	}
	if err != nil {
		s.Logger.Warn("cannot remove what a checkpoint has replaced", "error", err)
	}
	return nil
}

func (s *Scope) dropPlainFiles() error {
	entries, err := os.ReadDir(s.Policy.Workspace)
	for _, entry := range entries {
		err = errors.Join(err, hostfs.RemoveTree(filepath.Join(s.Policy.Workspace, entry.Name())))
	}
	if s.box != nil && s.box.HomeOnHost() != "" {
		err = errors.Join(err, hostfs.RemoveTree(s.box.HomeOnHost()))
	}
	return err
}
