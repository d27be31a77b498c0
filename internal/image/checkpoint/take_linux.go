//go:build amd64 || arm64

package checkpoint

import (
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"

	"github.com/mitten/mitten/internal/image/checkpoint/tree"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/volume"
)

// growth is how many times heavier than those above it a layer must be to stay. So a file is copied
// again only when as much has changed on top of it, and the depth grows with the logarithm of the size.
const growth = 3

func ownersNow() (key string, several bool) { return owners.Find().Key(), owners.Find().Real() }

// take runs in a worker.
func take(r takeRequest, in io.Reader, out io.Writer) (reply takeReply, err error) {
	var old *tree.Index
	if err := gob.NewDecoder(in).Decode(&old); err != nil && !errors.Is(err, io.EOF) {
		return reply, err
	}
	fresh := tree.Target{Dir: draftAt + "/fresh", Owners: r.Owners}
	index, changed, err := copyChanges(r.Plain, old, fresh)
	if err != nil {
		return reply, err
	}
	// The rest reads only the copy.
	if _, err := io.WriteString(out, frozenNoMore); err != nil {
		return reply, err
	} else if buffered, ok := out.(interface{ Flush() error }); ok {
		_ = buffered.Flush() // a failure shows again at the end
	}
	if err := gob.NewEncoder(out).Encode(index); err != nil || !changed {
		return reply, err
	}
	if reply, err = mergeDown(r, fresh); err != nil {
		return reply, err
	}
	return reply, tree.Sync(reply.Dir)
}

func copyChanges(plain bool, old *tree.Index, to tree.Target) (_ *tree.Index, changed bool, err error) {
	const clock = draftAt + "/clock"
	if err := os.Mkdir(clock, 0o700); err != nil {
		return nil, false, err
	}
	now, err := scanSource(plain)
	if err != nil {
		return nil, false, err
	}
	index, err := now.Index(clock)
	changes := now.Changes(old)
	if err != nil || changes == nil {
		return index, false, err
	}
	return index, true, changes.Copy(to)
}

func scanSource(plain bool) (_ *tree.Node, err error) {
	if !plain {
		return tree.Scan(upperAt, math.MaxInt64)
	}
	folders := map[string]*tree.Node{layer.Home[1:]: tree.Folder(nil)}
	for _, dir := range []string{layer.Workspace, layer.Home} {
		if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if folders[dir[1:]], err = tree.Scan(dir, math.MaxInt64); err != nil {
			return nil, err
		}
	}
	top := tree.Folder(folders)
	top.Disown()
	return top, nil
}

// mergeDown merges a fresh layer with the light ones beneath it.
func mergeDown(r takeRequest, fresh tree.Target) (takeReply, error) {
	top, err := tree.Scan(fresh.Dir, math.MaxInt64)
	if err != nil {
		return takeReply{}, err
	}
	beneath := layerPaths(r.Layers)
	for len(beneath) > r.Fixed {
		light := growth * top.Weight()
		if len(beneath) > r.Most {
			light = math.MaxInt64
		}
		lower, err := tree.Scan(beneath[len(beneath)-1], light)
		if errors.Is(err, tree.ErrHeavy) {
			break
		} else if err != nil {
			return takeReply{}, err
		}
		top, beneath = top.Over(lower), beneath[:len(beneath)-1]
	}
	if len(beneath) == len(r.Layers) {
		return takeReply{fresh.Dir, len(beneath)}, nil
	}
	merged := tree.Target{Dir: draftAt + "/merged", Owners: r.Owners}
	if err = top.Prune(beneath, setupPaths(r.Image)); err == nil {
		err = top.Write(merged, fresh.Dir)
	}
	if err == nil {
		err = os.RemoveAll(fresh.Dir)
	}
	return takeReply{merged.Dir, len(beneath)}, err
}

func layerPaths(names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, layersAt+"/"+name)
	}
	return paths
}

func setupPaths(image bool) []string {
	if !image {
		return nil
	}
	return volume.SetupPaths()
}
