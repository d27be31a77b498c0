package checkpoint

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/worker"
)

// Where a worker sees the store's layers, and the draft that it writes in.
const (
	layersAt = "/layers"
	draftAt  = "/draft"
)

// ownPrefix starts the names of this package's layers. The rest is random, so none can stand in for an image's.
const ownPrefix = "own-"

func newName() string { return (ownPrefix + rand.Text())[:layer.MaxName] }

func (s Store) view(draft string) worker.View {
	view := worker.View{Folders: []worker.Folder{{Path: s.layers().Folder(), At: layersAt}}}
	if draft != "" {
		view.Folders = append(view.Folders, worker.Folder{Path: draft, At: draftAt, Writable: true})
	}
	return view
}

// adopt makes a layer of a folder that is on the disk, under a name that is pinned.
func (s Store) adopt(dir, name string) error {
	if err := os.Rename(dir, filepath.Join(s.layers().Folder(), name)); err != nil {
		return err
	}
	return syncPath(s.layers().Folder())
}

// has reports whether all of a Base's layers are there. Under a hold or a pin they stay.
func (s Store) has(b layer.Base) bool { return s.layers().Has(b.Layers...) }

// Hold keeps a checkpoint's files until release, even if it is deleted.
func (s Store) Hold(c Checkpoint) (release func(), err error) {
	if release, err = s.layers().Pin(c.Base.Layers...); err == nil && !s.has(c.Base) {
		release()
		return nil, fmt.Errorf("%w: %s has been deleted", ErrNotFound, c.ID)
	}
	return release, err
}

// sizes holds, by a user's folder, the size of each of their layers when they were last counted. A layer never changes.
var sizes sync.Map

// Bytes is what a user's checkpoints take on the disk, with the Bases of their volumes. What several share counts once, and a shared image does not count.
func (s Store) Bytes(user string, bases ...layer.Base) (total int64, err error) {
	list, err := s.List(user)
	if err != nil {
		return 0, err
	}
	stored, _ := sizes.Load(s.folder(user))
	known, _ := stored.(map[string]int64)
	counted := map[string]int64{}
	for _, c := range list {
		bases = append(bases, c.Base)
	}
	for _, base := range bases {
		for _, name := range base.Layers {
			if _, again := counted[name]; again || !strings.HasPrefix(name, ownPrefix) {
				continue
			}
			size, ok := known[name]
			if !ok {
				if size, err = layer.Size(filepath.Join(s.layers().Folder(), name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return 0, err
				}
			}
			counted[name], total = size, total+size
		}
	}
	sizes.Store(s.folder(user), counted)
	return total, nil
}
