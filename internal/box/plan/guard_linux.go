package plan

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1"
)

// Guard is a mount that must hide a path of the sandbox whenever that path exists.
type Guard struct {
	Path string
	// Host is the same file on the host.
	Host string
	// Blank says that a hidden file reads as empty, where others cannot be opened.
	Blank bool
	// Text is what a hidden file reads as, if not empty.
	Text string
	Hint string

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
	guards := slices.Concat(p.resolverGuard(), p.gitFileGuards(), p.imageGuards())
	err := p.search(func() error {
		for _, s := range slices.Concat(p.subjects, p.secretSubjects()) {
			if s.readable {
				continue
			}
			r := resolveKnowing(p.folders, s.path)
			p.host.OK(r.err)
			guards = append(guards, p.guardsFor(s, r)...)
		}
		return nil
	})
	slices.SortStableFunc(guards, func(a, b Guard) int { return strings.Compare(a.Path, b.Path) })
	var needed []Guard
	var covered []string
	for _, g := range guards {
		if n := len(needed); n > 0 && needed[n-1].Path == g.Path || hostfs.WithinAny(g.Path, covered) || slices.Contains(p.followed, g.Path) {
			continue
		}
		if needed = append(needed, g); !g.Blank {
			covered = append(covered, g.Path)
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
				names = append(names, p.childrenOf(p.host, s, s.real)...)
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
		folders = append(folders, p.workspace, p.tree)
	}
	for _, s := range p.subjects {
		if s.children != itself && !s.readable {
			folders = append(folders, s.real)
		}
	}
	for _, g := range guards {
		if g.Host != "" {
			folders = append(folders, path.Dir(g.Host))
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

// childrenOf returns the entries of a folder that a subject stands for.
func (p *Plan) childrenOf(host *hostfs.Reader, s subject, dir string) (files []string) {
	for _, entry := range host.ReadDir(dir) { // guardsFor covers a folder that we may not list
		file := path.Join(dir, entry.Name())
		if entry.IsDir() == (s.children == subfolders) && !slices.ContainsFunc(p.places, func(inner place) bool { return s.children == subfolders && inner.Source == file }) {
			files = append(files, file)
		}
	}
	return files
}

func (p *Plan) guardsFor(s subject, r route) (guards []Guard) {
	// A link that a command made must not get the system hidden.
	if _, planted := r.planted(p.writable); len(p.views(r.real)) == 0 || planted && hostfs.WithinAny(r.real, systemFolders) && !hostfs.WithinAny(r.real, p.writable) {
		return nil
	}
	g, files := Guard{Hint: s.hint}, []string{r.real}
	switch {
	case errors.Is(r.err, unix.EACCES) || s.children != itself && unix.Access(r.real, unix.R_OK) == unix.EACCES:
		// A command could unlock the folder after we have looked, so guard it whole.
	case s.children == itself:
		g.Text, g.Blank = s.text, s.secret && p.mayBeBlank(r.real)
	default:
		files = p.childrenOf(p.host, s, r.real)
	}
	for _, file := range files {
		for _, v := range p.views(file) {
			if g.Path, g.Host = v.path, file; g.Text == "" || p.owned(v.outer) {
				guards = append(guards, g)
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
	case p.workspace != "" && hostfs.Within(g.Host, p.tree) && p.mayTrack(g.Host):
		return wire.MaskFolder
	default:
		return wire.MaskEmpty
	}
}

func (p *Plan) mayTrack(dir string) (tracks bool) {
	err := p.search(func() error {
		tracks = p.repo.Tracks(p.host, rebase(dir, p.tree, "/")[1:])
		return nil
	})
	return tracks || err != nil
}
