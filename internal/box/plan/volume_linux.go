package plan

import (
	"fmt"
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

// followInVolume follows a hidden path through the links of a workspace that lies in a volume, where the host sees none.
// It returns "" for one that they lead into the system. Where that volume is the root too, pinHidden does this.
func followInVolume(o Options, file string) (string, error) {
	v := o.Workspace
	if v == nil || v == o.Volume && v.HasImage() || !hostfs.Within(file, v.StandIn()) {
		return file, nil
	}
	view, err := v.View()
	if err != nil {
		return "", err
	}
	defer view.Close()
	// Links spell it as commands do.
	workdir, folders := v.Workdir(), map[string]bool{}
	for dir := workdir; !folders[dir]; dir = path.Dir(dir) {
		folders[dir] = true
	}
	r := resolveAt(func(at string) string {
		if !hostfs.Within(at, workdir) {
			return at
		}
		return fmt.Sprintf("/proc/self/fd/%d%s", view.Fd(), rebase(at, workdir, v.StandIn()))
	}, folders, rebase(file, v.StandIn(), workdir))
	switch {
	case len(r.links) == 0:
		return file, nil
	case hostfs.Within(r.real, workdir):
		return rebase(r.real, workdir, v.StandIn()), nil
	case r.real == "/" || hostfs.WithinAny(r.real, systemFolders):
		return "", nil
	}
	return r.real, nil
}

// WritesOverlay reports whether anything writable lies on an overlay file system.
func (p *Plan) WritesOverlay() bool {
	return slices.ContainsFunc(p.places, func(g place) bool {
		var fs unix.Statfs_t
		return g.Writable && (g.from != nil || g.Kind == wire.Bind && unix.Statfs(g.Source, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC)
	})
}
