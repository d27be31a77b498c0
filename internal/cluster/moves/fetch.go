package moves

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

const (
	movedNotice = "this session moved between replicas, or rested while it was idle: its files and history are kept, " +
		"but any processes, ports, REPL state and private /tmp did not move"
	lostNotice = "the volume that held this session's files is gone, and so are its processes, ports and REPL state: "
)

// Fetch puts a claimed session's files on this volume, which has none of them. It returns once they and the
// session's notice are on the disk. After an error or a crash, remove what it left and call it again.
func (m *Mover) Fetch(ctx context.Context, r store.Session) error {
	// First, since it is what names the rest.
	if err := os.MkdirAll(filepath.Join(m.state, "users", r.User, r.ID), 0o700); err != nil {
		return err
	}
	lost := r.Away == store.AwayLost
	var outcome string
	switch newest, err := m.db.NewestCopy(ctx, r, lost); {
	case errors.Is(err, store.ErrNotFound) && lost:
		return m.startEmpty(ctx, r)
	case errors.Is(err, store.ErrNotFound):
		return errors.New("the database names no archive of the session")
	case err != nil:
		return err
	case newest.Checkpoint != "":
		c, err := decode(newest.Checkpoint)
		if err == nil {
			err = m.placeVolume(ctx, r, c.Base, "")
		}
		if err != nil {
			return err
		}
		outcome = fmt.Sprintf("checkpoint %s of %s", strings.TrimSuffix(c.ID+" ("+c.Name+")", " ()"), c.Created.UTC().Format(time.RFC3339))
	default:
		if err := m.unpackSession(ctx, r, newest.Archive); err != nil || !lost {
			return err
		}
		outcome = "the copy made when it last moved or rested, at " + newest.Created.UTC().Format(time.RFC3339)
	}
	return m.writeNote(r.ID, noticeFile, lostNotice+"it went back to "+outcome+", and all later changes are lost")
}

func (m *Mover) startEmpty(ctx context.Context, r store.Session) (err error) {
	if r.FromCheckpoint { // any other makes its own volume
		base := checkpoint.Empty()
		if r.Image != "" {
			base, err = image.Store{State: m.state}.Get(ctx, r.Image, nil)
		}
		if err == nil {
			err = m.placeVolume(ctx, r, base, "")
		}
	}
	if err != nil {
		return err
	}
	return m.writeNote(r.ID, noticeFile, lostNotice+"there was no checkpoint or other copy of it, so it starts empty")
}

func (m *Mover) placeVolume(ctx context.Context, r store.Session, base layer.Base, upper string) error {
	release, err := m.fetchLayers(ctx, base)
	if err != nil {
		return err
	}
	defer release()
	base.Owners = checkpoint.Empty().Owners
	if base.Workdir = cmp.Or(r.Workdir, base.Workdir); volume.CheckWorkdir(base.Workdir) != nil {
		base.Workdir = volume.DefaultWorkdir
	}
	if err := volume.Place(m.state, r.ID, base, upper); err != nil {
		return err
	}
	_, upper, err = volume.Peek(m.state, r.ID)
	return errors.Join(err, m.syncUp(filepath.Dir(upper)))
}

func (m *Mover) unpackSession(ctx context.Context, r store.Session, archive postgres.Object) error {
	got, err := m.download(ctx, archive)
	if err != nil {
		return err
	}
	defer got.discard()
	f := m.filesOf(r, got.WorkspaceID)
	// A volume that was given up for lost may still have some.
	if err := f.history.Forget(f.place); err != nil {
		return err
	}
	if got.Base != nil {
		if err := m.placeVolume(ctx, r, *got.Base, got.upper()); err != nil {
			return err
		}
	}
	for i, name := range got.Plain {
		to := f.folder(name)
		if to == "" {
			return fmt.Errorf("the session's archive has an unknown folder, %.40q", name)
		}
		if err := errors.Join(hostfs.RemoveTree(to), os.MkdirAll(filepath.Dir(to), 0o700), os.Rename(got.plain(i), to), m.syncUp(filepath.Dir(to))); err != nil {
			return err
		}
	}
	if err := os.Remove(m.note(r.ID, listingFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err = errors.Join(m.writeNote(r.ID, idFile, got.WorkspaceID), got.Visible.Adopt(f.place.Path, m.note(r.ID, hiddenFile)),
		f.history.Rebase(f.place, r.User, got.State), f.close())
	if err != nil {
		return err
	}
	// News of a loss that nobody has heard yet matters more.
	notice, loss, err := m.Notice(r.ID)
	if !loss {
		if notice = movedNotice; got.State != m.state && got.Base == nil && r.Workdir == "" {
			notice += "; its workspace is now at " + f.place.Path
		}
	}
	return errors.Join(err, m.writeNote(r.ID, noticeFile, notice))
}
