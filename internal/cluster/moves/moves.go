// Package moves keeps sessions and checkpoints in the object store, so that any replica can have them.
//
// An object is one layer of an image or a checkpoint, which all that need it share, or one session's archive. It is
// never replaced. The database says what each is and what uses it, and has its checksum.
package moves

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/cluster/objects"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

// A Mover works between one state folder and the cluster. It is safe for concurrent use.
type Mover struct {
	db      *postgres.DB
	objects *objects.Store
	// state is free of links.
	state string
	// busy holds a channel for each layer that is being sent or fetched, which is closed at the end.
	busy sync.Map
}

// New takes a state folder that exists.
func New(db *postgres.DB, objects *objects.Store, state string) (*Mover, error) {
	state, err := filepath.Abs(state)
	return &Mover{db: db, objects: objects, state: hostfs.Real(state)}, err
}

// Check reports whether the object store answers.
func (m *Mover) Check(ctx context.Context) error { return m.objects.Check(ctx) }

// Owned lists the ids of a replica's sessions.
func (m *Mover) Owned(ctx context.Context, replica string) ([]string, error) {
	return m.db.SessionsOf(ctx, replica)
}

// StoredLayers names a user's layers that count toward the disk quota as objects, and so not on a volume.
func (m *Mover) StoredLayers(ctx context.Context, user string) ([]string, error) {
	return m.db.StoredLayers(ctx, user)
}

func (m *Mover) layers() layer.Store { return layer.Store{State: m.state} }

// upload returns a new object's key. write returns what its files take on the disk.
func (m *Mover) upload(ctx context.Context, layer string, write func(io.Writer) (postgres.Size, error)) (key string, err error) {
	o := postgres.Object{Key: "sessions/" + rand.Text(), Layer: layer}
	if layer != "" {
		o.Key = "layers/" + rand.Text()
	}
	if err := m.db.BeginUpload(ctx, o.Key); err != nil {
		return "", err
	}
	o.Sum, err = m.objects.Put(ctx, o.Key, func(w io.Writer) (err error) {
		o.Size, err = write(w)
		return err
	})
	if err != nil {
		_ = m.db.AbandonUpload(context.WithoutCancel(ctx), o.Key) // or it is collected in a day
		return "", err
	}
	return o.Key, m.db.EndUpload(ctx, o)
}

// withLayers uploads the layers that the cluster lacks, and has use list the keys of all. The caller keeps them on this volume meanwhile.
func (m *Mover) withLayers(ctx context.Context, base layer.Base, use func(keys []string) error) error {
	if len(base.Layers) > 0 {
		if err := checkpoint.CheckOwners(base); err != nil {
			return err
		}
	}
	for tries := 1; ; tries++ {
		keys := []string{}
		for _, name := range base.Layers {
			key, err := m.sendLayer(ctx, name)
			if err != nil {
				return err
			}
			keys = append(keys, key)
		}
		slices.Sort(keys)
		// The last other use of one may have gone meanwhile.
		if err := use(slices.Compact(keys)); !errors.Is(err, postgres.ErrObjectGone) || tries == 3 {
			return err
		}
	}
}

// lockLayer lets one of many sessions on an image send or fetch it.
func (m *Mover) lockLayer(ctx context.Context, name string) (unlock func(), err error) {
	for done := make(chan struct{}); ; {
		other, taken := m.busy.LoadOrStore(name, done)
		if !taken {
			return func() { m.busy.Delete(name); close(done) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (m *Mover) sendLayer(ctx context.Context, name string) (key string, err error) {
	unlock, err := m.lockLayer(ctx, name)
	if err != nil {
		return "", err
	}
	defer unlock()
	if known, err := m.db.LayerObject(ctx, name); !errors.Is(err, store.ErrNotFound) {
		return known.Key, err
	}
	return m.upload(ctx, name, func(w io.Writer) (postgres.Size, error) {
		return writeArchive(ctx, w, manifest{}, nil, filepath.Join(m.layers().Folder(), name))
	})
}

// fetchLayers puts a Base's layers on this volume under their own names, and keeps them until release.
func (m *Mover) fetchLayers(ctx context.Context, base layer.Base) (release func(), err error) {
	if release, err = m.layers().Pin(base.Layers...); err != nil {
		return nil, err
	}
	for _, name := range base.Layers {
		if err := m.fetchLayer(ctx, name); err != nil {
			release()
			return nil, err
		}
	}
	return release, nil
}

func (m *Mover) fetchLayer(ctx context.Context, name string) error {
	if m.layers().Has(name) { // without the lock, which an upload may hold for long
		return nil
	}
	unlock, err := m.lockLayer(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	if m.layers().Has(name) {
		return nil
	}
	o, err := m.db.LayerObject(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return errDeleted
	} else if err != nil {
		return err
	}
	got, err := m.download(ctx, o)
	if err != nil {
		return err
	}
	defer got.discard()
	// A pull may have been quicker.
	if err := os.Rename(got.upper(), filepath.Join(m.layers().Folder(), name)); err != nil && !m.layers().Has(name) {
		return err
	}
	return m.syncUp(m.layers().Folder())
}

// syncUp syncs files or folders, and each folder above them in the state folder.
func (m *Mover) syncUp(paths ...string) error {
	synced := map[string]bool{filepath.Dir(m.state): true}
	for _, path := range paths {
		for ; !synced[path]; path = filepath.Dir(path) {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			if err := errors.Join(file.Sync(), file.Close()); err != nil {
				return err
			}
			synced[path] = true
		}
	}
	return nil
}
