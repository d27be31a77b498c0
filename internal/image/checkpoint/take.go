package checkpoint

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/worker"
)

// maxDepth bounds the layers above an image's, since each makes looking a file up slower.
const maxDepth = 12

// A Source is where a session's files lie.
type Source struct {
	// Upper holds all that has changed since Base.
	Base  layer.Base
	Upper string
	// Without those, Workspace and Home are plain folders of this process's own. Home may be empty.
	Workspace, Home string
	// Freeze keeps them from changing until thaw.
	Freeze func() (thaw func(), err error)
}

// A Chain remembers what was last taken of one Source, so that only later changes are copied. Its zero value has taken nothing.
type Chain struct {
	upper string
	base  layer.Base
	index []byte
}

type takeRequest struct {
	// Layers lie beneath the changes. Those beyond the first Fixed may be merged into them, and are if there are more than Most.
	Layers      []string
	Fixed, Most int
	Plain       bool
	Image       bool
	Owners      bool
}

type takeReply struct {
	// Dir is the new layer in the draft, or empty if nothing has changed. It lies on the first Kept layers.
	Dir  string
	Kept int
}

const (
	upperAt = "/upper"
	// frozenNoMore is the first byte of the job's output. The index follows.
	frozenNoMore = "\n"
)

var takeJob = worker.Define("checkpoint", take)

// Empty returns the files of a session on the host's system that has written nothing.
func Empty() (base layer.Base) {
	base.Owners, _ = ownersNow()
	return base
}

// Take returns a source's files as they are now, once they are on the disk. Call release once a file names their layers.
func (s Store) Take(ctx context.Context, from Source, chain *Chain) (base layer.Base, release func(), err error) {
	name := newName()
	if release, err = s.layers().Pin(slices.Concat(from.Base.Layers, chain.base.Layers, []string{name})...); err != nil {
		return base, nil, err
	}
	if base, err = s.takeAs(ctx, name, from, chain); err != nil {
		release()
		return base, nil, err
	}
	return base, release, nil
}

// takeAs gives that name to the new layer, if anything has changed.
func (s Store) takeAs(ctx context.Context, name string, from Source, chain *Chain) (layer.Base, error) {
	last := *chain
	if last.index == nil || last.upper != from.Upper || !s.has(last.base) {
		last = Chain{upper: from.Upper, base: from.Base}
	}
	base := last.base
	request := takeRequest{
		Layers: base.Layers, Fixed: base.ImageLayers, Most: min(base.ImageLayers+maxDepth, layer.MaxLayers) - 1,
		Plain: from.Upper == "", Image: base.ImageID != "",
	}
	if base.Owners, request.Owners = ownersNow(); request.Most < request.Fixed {
		return layer.Base{}, fmt.Errorf("%w: its image has all of the %d layers that an overlay takes", ErrLimit, layer.MaxLayers)
	}
	draft, discard, err := s.layers().PinnedDraft()
	if err != nil {
		return layer.Base{}, err
	}
	defer discard()
	view := s.view(draft)
	for _, folder := range []worker.Folder{{Path: from.Upper, At: upperAt}, {Path: from.Workspace, At: layer.Workspace, Own: true}, {Path: from.Home, At: layer.Home, Own: true}} {
		if folder.Path != "" {
			view.Folders = append(view.Folders, folder)
		}
	}

	thaw, err := from.Freeze()
	if err != nil {
		return layer.Base{}, err
	}
	out := &takeOutput{thaw: sync.OnceFunc(thaw)}
	defer out.thaw()
	view.In, view.Out = bytes.NewReader(last.index), out
	reply, err := takeJob.Run(ctx, view, request)
	if err != nil {
		return layer.Base{}, err
	}
	if reply.Dir != "" {
		if err := s.adopt(filepath.Join(draft, filepath.Base(reply.Dir)), name); err != nil {
			return layer.Base{}, err
		}
		base.Layers = append(slices.Clone(base.Layers[:reply.Kept]), name)
	}
	*chain = Chain{from.Upper, base, bytes.TrimPrefix(out.data, []byte(frozenNoMore))}
	return base, nil
}

type takeOutput struct {
	thaw func()
	data []byte
}

func (o *takeOutput) Write(data []byte) (int, error) {
	o.thaw()
	o.data = append(o.data, data...)
	return len(data), nil
}
