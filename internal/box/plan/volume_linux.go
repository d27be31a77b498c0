package plan

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
)

// Volume is a tree of the sandbox whose files change while it runs, so that a
// kernel that caches them must look again each time.
type Volume struct {
	Path string
	// Writable says that something in it is. The mounts beneath it say what.
	Writable bool
}

// Volumes lists the outermost such trees. No sandbox can write the way to one.
func (p *Plan) Volumes() (volumes []Volume) {
	for _, g := range p.places {
		if g.Target == gitIgnore {
			volumes = append(volumes, Volume{Path: path.Dir(gitIgnore)})
		}
		if g.origin < private || g.Kind != wire.Bind && g.Kind != wire.Scratch {
			continue
		}
		if i := slices.IndexFunc(volumes, func(v Volume) bool { return hostfs.Within(g.Target, v.Path) }); i >= 0 {
			volumes[i].Writable = volumes[i].Writable || g.Writable
		} else {
			volumes = append(volumes, Volume{g.Target, g.Writable})
		}
	}
	return volumes
}

// Locate returns where a host path leads, and whether this sandbox or another
// in its workspace may write that file or a link on the way to it.
func (p *Plan) Locate(file string) (found string, writable bool, err error) {
	r := resolve(file)
	_, planted := r.planted(p.writable)
	return r.real, planted || hostfs.WithinAny(r.real, p.writable), r.err
}

// WritesOverlay reports whether anything writable lies on an overlay file system.
func (p *Plan) WritesOverlay() bool {
	return slices.ContainsFunc(p.places, func(g place) bool {
		var fs unix.Statfs_t
		return g.Writable && (g.from != nil || g.Kind == wire.Bind && unix.Statfs(g.Source, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC)
	})
}
