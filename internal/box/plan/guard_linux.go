package plan

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1"
)

// GuardKind is what a Guard does to its path.
type GuardKind int

// The kinds of Guard, each including those before it.
const (
	// Pin keeps a folder or link from being renamed, which would carry a
	// guarded path out from under its name.
	Pin GuardKind = iota + 1
	Protect
	Hide
)

// Guard is a mount that must lie over a path of the sandbox whenever that path exists.
type Guard struct {
	Path string
	Kind GuardKind
	// Host is the same file on the host.
	Host string
	// Sweep says that a command must not create it, and Forbidden that nobody should.
	Sweep, Forbidden bool
	// Partly says that a writable mount beneath it must stay writable.
	Partly bool
	// Absent says that it did not exist when it was listed, so its folders have no pins.
	Absent bool
	// Blank says that a hidden file reads as empty, where others cannot be opened.
	Blank bool
	// Text is what a hidden file reads as, if not empty.
	Text string
	// Beside is set for a pin that may go on a second mount of the workspace, at this
	// path in it. There it holds the folder as well, and files still move in and out.
	Beside string
	Hint   string

	cover string // a file to show in place of a mask
}

// view is where the sandbox sees a host path.
type view struct {
	path  string
	outer place
}

func (p *Plan) views(file string) []view {
	var views []view
	for _, g := range p.places {
		if g.Kind != wire.Bind || g.origin == home || hostfs.Within(g.Target, "/.mitten") || !hostfs.Within(file, g.Source) {
			continue
		}
		at := rebase(file, g.Source, g.Target)
		if top, _ := around(p.places, at); top.Target == g.Target {
			views = append(views, view{at, g})
		}
	}
	return views
}

// Guards lists what must be guarded now, parents first. Paths in it need not
// exist. It looks at the host, so its answer changes as files come and go.
func (p *Plan) Guards() ([]Guard, error) {
	guards := slices.Concat(p.resolverGuard(), p.gitFileGuards())
	err := p.search(func() error {
		for _, s := range slices.Concat(p.subjects, p.secretSubjects()) {
			r := resolveKnowing(p.folders, s.path)
			p.host.OK(r.err)
			guards = append(guards, p.guardsFor(s, r)...)
		}
		return nil
	})
	slices.SortStableFunc(guards, func(a, b Guard) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), int(b.Kind-a.Kind))
	})
	var needed, covers []Guard
	for _, g := range guards {
		if n := len(needed); n > 0 && needed[n-1].Path == g.Path {
			// A command must not save a file that it planted by making it look secret.
			if last := &needed[n-1]; last.Kind == Hide && g.Kind == Protect {
				last.Sweep, last.Forbidden = last.Sweep || g.Sweep, last.Forbidden || g.Forbidden
			}
			continue
		}
		if slices.ContainsFunc(covers, func(outer Guard) bool { return outer.Kind >= g.Kind && hostfs.Within(g.Path, outer.Path) }) {
			continue
		}
		needed = append(needed, g)
		if g.Kind > Pin && !g.Partly && !g.Blank {
			covers = append(covers, g)
		}
	}
	return needed, err
}

// Changing looks at the host, and returns a value that differs whenever Guards
// may have changed for a reason that the guarded paths themselves do not show.
// ours says that the sandbox may have replaced a file since the last look, and
// thorough that a call is about to start.
func (p *Plan) Changing(ours, thorough bool) (string, error) {
	var names []string
	err := p.search(func() (err error) {
		names, err = p.lookForSecrets(ours, thorough)
		for _, s := range p.subjects {
			if s.children != itself {
				names = append(names, p.childrenOf(s, s.real)...)
			}
		}
		return err
	})
	return strings.Join(names, "\x00"), err
}

// Folders lists the host's folders in which a new entry may need a guard.
func (p *Plan) Folders(guards []Guard) []string {
	var folders []string
	if p.secrets.files != nil {
		folders = append(folders, p.workspace)
	}
	for _, s := range p.subjects {
		if s.children != itself {
			folders = append(folders, s.real)
		}
	}
	for _, g := range guards {
		if g.Host != "" && g.Beside == "" {
			folders = append(folders, path.Dir(g.Host))
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

func (p *Plan) childrenOf(s subject, dir string) (files []string) {
	for _, entry := range p.host.ReadDir(dir) { // guardsFor covers a folder that we may not list
		if entry.IsDir() == (s.children == subfolders) {
			files = append(files, path.Join(dir, entry.Name()))
		}
	}
	return files
}

func (p *Plan) guardsFor(s subject, r route) []Guard {
	if len(r.links) == 0 && len(p.views(r.real)) == 0 {
		return nil
	}
	var guards []Guard
	add := func(file string, g Guard) {
		for _, v := range p.views(file) {
			if g.Kind < Hide && !v.outer.Writable || g.Text != "" && !p.owned(v.outer) {
				continue
			}
			g.Path, g.Host = v.path, file
			g.Partly = slices.ContainsFunc(p.places, func(inner place) bool { return inner.apart && hostfs.Within(inner.Target, v.path) })
			guards = append(guards, g)
			for dir := path.Dir(file); v.outer.Writable && !errors.Is(r.err, unix.ENOENT) && len(dir) > len(v.outer.Source); dir = path.Dir(dir) {
				pin := Guard{Path: rebase(dir, v.outer.Source, v.outer.Target), Host: dir, Kind: Pin, Hint: s.hint}
				if rest, inside := strings.CutPrefix(pin.Path, p.Workspace+"/"); s.secret && inside {
					pin.Beside, pin.Hint = rest, "it holds "+path.Base(file)+", and "+s.hint
				}
				guards = append(guards, pin)
			}
		}
	}
	g := Guard{Kind: s.kind, Sweep: s.sweep, Forbidden: s.forbidden, Hint: s.hint}
	for _, l := range r.links {
		// A new link on the way to a protected path is as good as a new file there.
		fresh := s.sweep && !slices.Contains(s.links, l)
		add(l.at, Guard{Kind: Pin, Sweep: fresh, Forbidden: s.forbidden && l.at == s.path, Hint: s.hint})
		if fresh {
			g.Sweep = false
		}
	}
	// A link that a command made must not get the system hidden, or the file that it points at removed.
	if _, planted := r.planted(p.writable); planted && (s.forbidden || hostfs.WithinAny(r.real, systemFolders) && !hostfs.WithinAny(r.real, p.writable)) {
		return guards
	}
	switch {
	case errors.Is(r.err, unix.EACCES) || s.children != itself && unix.Access(r.real, unix.R_OK) == unix.EACCES:
		// A command could unlock the folder after we have looked, so guard it whole.
		g.Sweep, g.Forbidden = false, false
		add(r.real, g)
	case s.children == itself:
		g.Absent, g.Text = errors.Is(r.err, unix.ENOENT), s.text
		g.Blank = s.secret && p.mayBeBlank(r.real)
		add(r.real, g)
	default:
		for _, file := range p.childrenOf(s, r.real) {
			if !slices.ContainsFunc(p.places, func(inner place) bool { return s.children == subfolders && inner.Source == file }) {
				add(file, g)
			}
		}
	}
	return guards
}

// Mask returns what to mount over a hidden path. A folder looks empty, since
// tools that walk a tree stop at one they cannot read. One with tracked files
// is unreadable instead, or git would take them for deleted.
func (p *Plan) Mask(g Guard, folder bool) string {
	switch {
	case g.cover != "":
		return g.cover
	case !folder && g.Blank:
		return pid1.MaskBlank
	case !folder:
		return wire.MaskFile
	case p.workspace != "" && hostfs.Within(g.Host, p.workspace) && p.mayTrack(g.Host):
		return wire.MaskFolder
	default:
		return wire.MaskEmpty
	}
}

func (p *Plan) mayTrack(dir string) (tracks bool) {
	err := p.search(func() error {
		tracks = p.repo.Tracks(p.host, rebase(dir, p.workspace, "/")[1:])
		return nil
	})
	return tracks || err != nil
}
