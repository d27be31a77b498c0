// Package image turns a reference into layers: it pulls an OCI image once, and remembers it in state/images.
//
// A reference names an image in a registry, or is oci:FOLDER or docker-archive:FILE. All three become a [source],
// whose layers are checked here and unpacked by package layer. Nothing in an image is trusted.
package image

import (
	"context"
	"fmt"

	"github.com/mitten/mitten/internal/image/layer"
)

// A Store is the images of one state folder.
type Store struct{ State string }

// Progress says how far a pull has come. It counts only the layers that it downloads or unpacks, and their bytes as they arrive.
type Progress struct {
	// Layer counts from 1.
	Layer, Layers int
	Done, Total   int64
}

func (s Store) layers() layer.Store { return layer.Store(s) }

// Get returns an image from the store, and pulls it if it is not there, or if its archive or folder has changed.
// progress may be nil. To keep the layers from a concurrent removal, have a [layer.Store.Hold] until a file names them.
func (s Store) Get(ctx context.Context, ref string, progress func(Progress)) (layer.Base, error) {
	return s.get(ctx, ref, false, progress)
}

// Pull is like Get, but always asks what the reference names now.
func (s Store) Pull(ctx context.Context, ref string, progress func(Progress)) (layer.Base, error) {
	return s.get(ctx, ref, true, progress)
}

func (s Store) get(ctx context.Context, text string, refresh bool, progress func(Progress)) (layer.Base, error) {
	ref, err := parse(text)
	if err != nil {
		return layer.Base{}, err
	}
	if base, ok := s.current(ref); ok && !refresh {
		return base, nil
	}
	// Of many sessions that start at once, one pulls.
	unlock, err := lockName(ctx, s.folder(), ref.name)
	if err != nil {
		return layer.Base{}, fmt.Errorf("pull %s: %w", ref.given, err)
	}
	defer unlock()
	if base, ok := s.current(ref); ok && !refresh {
		return base, nil
	}
	base, err := s.pull(ctx, ref, progress)
	if err != nil {
		return layer.Base{}, fmt.Errorf("pull %s: %w", ref.given, err)
	}
	return base, nil
}

// current returns the stored image, if it can be used. It outlasts the file that it came from.
func (s Store) current(ref reference) (layer.Base, bool) {
	r, err := readRecord(s.recordFile(ref))
	if err != nil || !s.usable(r.Base) {
		return layer.Base{}, false
	}
	r.Base.Image = ref.given
	stamp, err := ref.stamp()
	return r.Base, err == nil && stamp == r.Stamp || isMissing(err)
}

func (s Store) usable(base layer.Base) bool {
	return base.Owners == ownersKey() && s.layers().Has(base.Layers...)
}
