package server

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
)

// lasting reports whether a session may be opened again, and so needs a volume that outlasts its processes.
func (s *Server) lasting() bool {
	return s.shared() || s.Config.Session.IdleTimeout > 0 || s.Config.Session.MaxAge > 0
}

// prepare opens a session's volume, if it has one, so that no call spends its timeout on a pull.
func (s *Server) prepare(ctx context.Context, one *userSession, running *session.Session) error {
	v, err := running.Scope().Volume(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return status(connect.CodeFailedPrecondition, "cannot open the session: %s", hint.Text(err))
	} else if v == nil {
		return nil
	}
	one.mu.Lock()
	defer one.mu.Unlock()
	if one.running != running || !one.live() { // its volume is closed, and the call will say why
		return nil
	}
	next, image, workdir := one.stored(), v.Base().Image, running.Scope().Workdir()
	if workdir == running.Scope().Policy.Workspace {
		workdir = ""
	}
	if one.base = nil; next.Image == image && next.Workdir == workdir {
		return nil
	}
	next.Image, next.Workdir = image, workdir
	return s.update(ctx, one, next)
}

// measureVolumes adds up what a user's sessions have changed in their volumes, and the layers of those, their checkpoints and their exports.
// It adds each session's own changes to sizes too.
func (u *user) measureVolumes(records []store.Session, sizes map[string]int64) (used int64) {
	s := u.server
	var bases []layer.Base
	for _, r := range records {
		if base, upper, err := volume.Peek(s.State, r.ID); err == nil {
			size := u.sizeOfTree(upper)
			bases, used, sizes[r.ID] = append(bases, base), used+size, sizes[r.ID]+size
		}
	}
	for _, one := range s.inUse(func(one *userSession) bool { return one.user == u }) {
		if owned := one.owned(); owned != nil {
			for _, dir := range owned.ToolChanges() {
				used += u.sizeOfTree(dir)
			}
		}
	}
	for base := range u.exporting.Range {
		bases = append(bases, layer.Base{Layers: slices.Clone(base.(*layer.Base).Layers)})
	}
	layers, err := s.checkpoints.Bytes(u.name, s.withoutStored(u.name, bases)...)
	if err != nil {
		s.Logger.Error("cannot measure a user's checkpoints", "user", u.name, "error", err)
		return used + int64(s.quotas.Disk)
	}
	return used + layers
}

// sizeOfTree tries again, since a tree may change meanwhile. One that cannot be measured counts as the whole quota.
func (u *user) sizeOfTree(dir string) (size int64) {
	var err error
	for range 3 {
		if size, err = layer.Size(dir); err == nil || errors.Is(err, fs.ErrNotExist) {
			return size
		}
	}
	u.server.Logger.Error("cannot measure a user's files", "user", u.name, "error", err)
	return int64(u.server.quotas.Disk)
}

// removeFiles deletes what the server keeps for a session that has ended. folder goes last, since it may be all that names the rest.
func (s *Server) removeFiles(id, folder string) error {
	place, err := s.placeOf(id, folder)
	err = errors.Join(err, s.history.Forget(place), volume.Remove(s.State, id), hostfs.RemoveTree(box.Homes(s.State, id)))
	return errors.Join(err, hostfs.RemoveTree(folder))
}
