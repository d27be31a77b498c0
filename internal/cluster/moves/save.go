package moves

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

// Save makes the files of a stopped session of this replica's its newest copy.
func (m *Mover) Save(ctx context.Context, r store.Session) error {
	return m.save(ctx, r, func(keys []string) error { return m.db.SetCopy(ctx, r, "", keys) })
}

// ImportSession adds a stopped single server's session to the cluster, at rest, unless it is there already.
func (m *Mover) ImportSession(ctx context.Context, r store.Session) error {
	if r.Folder != "" {
		return fmt.Errorf("it works in the host folder %s, which a cluster cannot share", r.Folder)
	} else if _, err := m.db.SessionByID(ctx, r.ID); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return m.save(ctx, r, func(keys []string) error { return m.db.AddRestingSession(ctx, r, keys) })
}

// save uploads a session, and has list record the keys of its objects.
func (m *Mover) save(ctx context.Context, r store.Session, list func(keys []string) error) error {
	about, plain, upper, err := m.describe(r)
	if err != nil {
		return err
	}
	key, err := m.upload(ctx, "", func(w io.Writer) (postgres.Size, error) { return writeArchive(ctx, w, about, plain, upper) })
	if err != nil {
		return err
	}
	var base layer.Base
	if about.Base != nil {
		base = *about.Base // its volume keeps the layers
	}
	if err = m.withLayers(ctx, base, func(keys []string) error { return list(append(keys, key)) }); err != nil {
		_ = m.db.AbandonUpload(context.WithoutCancel(ctx), key) // or it is collected in a day
	}
	return err
}

// describe finds all that a session has in the state folder.
func (m *Mover) describe(r store.Session) (about manifest, plain []string, upper string, err error) {
	id, err := m.WorkspaceID(r.ID)
	if err != nil {
		return about, nil, "", err
	}
	f := m.filesOf(r, id)
	// A part that cannot be sealed is damaged here as it will be there, and must not keep the files from moving.
	_ = history.View{Store: f.history, Workspace: f.place, User: r.User}.Settle()
	about = manifest{State: m.state, WorkspaceID: f.place.ID}
	about.Visible, err = vouch(f.place.Path, m.note(r.ID, hiddenFile))
	if err = errors.Join(err, f.close()); err != nil {
		return about, nil, "", err
	}
	for _, name := range []string{homesFolder, workspaceFolder, historyFolder} {
		if _, err := os.Lstat(f.folder(name)); err == nil {
			about.Plain, plain = append(about.Plain, name), append(plain, f.folder(name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return about, nil, "", err
		}
	}
	if volume.Exists(m.state, r.ID) {
		about.Base = new(layer.Base)
		*about.Base, upper, err = volume.Peek(m.state, r.ID)
	}
	return about, plain, upper, err
}
