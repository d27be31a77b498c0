package fileops

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// found is one entry that a walk came to.
type found struct {
	dirent
	// dir is the folder that holds it, open until the visit returns.
	dir int
	// path is canonical, and rel starts at the top of the walk.
	path, rel string
	// ignored says that git ignores it, or that it is git's own folder.
	ignored bool
	// deepest says that it lies on the walk's last level.
	deepest bool
}

// ignoredFolder says that only an ignore rule keeps the walk from entering f.
func (f found) ignoredFolder() bool {
	return f.ignored && f.kind == unix.S_IFDIR && f.name != ".git" && !f.deepest
}

// errEnough ends a walk early and without failure.
var errEnough = errors.New("enough results")

// walker visits a tree in the order of its names, a folder before its
// content. It follows no link.
type walker struct {
	server *Server
	// levels is how far down to go, 1 being the top folder's own entries.
	levels int
	// takeIgnored turns the ignore rules off. .git stays ignored.
	takeIgnored bool
	// visit sees ignored entries too, but the walk does not enter them.
	visit func(found) error

	top        string
	unreadable int
}

func (w *walker) walk(ctx context.Context, p *place) error {
	fd, err := p.openFolder()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	w.top = join(p.path(), "")
	var ig *ignores
	if !w.takeIgnored {
		ig = w.server.ignoresAbove(p)
	}
	if err := w.folder(ctx, fd, p.path(), ig, 1); !errors.Is(err, errEnough) {
		return err
	}
	return nil
}

func (w *walker) folder(ctx context.Context, fd int, dir string, ig *ignores, level int) error {
	entries, err := readFolder(ctx, fd)
	if err != nil {
		w.unreadable++
		return ctx.Err()
	}
	// A hidden folder is covered by an empty one.
	if _, granted := w.server.roots[dir]; len(entries) == 0 && !granted && isMountPoint(fd, ".") {
		w.unreadable++
	}
	has := func(name string) bool {
		_, ok := slices.BinarySearchFunc(entries, name, func(e dirent, name string) int { return strings.Compare(e.name, name) })
		return ok
	}
	if repository := has(".git"); !w.takeIgnored && (repository || has(".gitignore")) {
		ig = w.server.ignoresIn(ig, fd, dir, repository)
	}
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		f := found{dirent: e, dir: fd, path: join(dir, e.name), deepest: level >= w.levels}
		if a, isRoot := w.server.roots[f.path]; isRoot && (a == unreachable || a == private) {
			continue
		}
		f.rel = f.path[len(w.top):]
		f.ignored = e.name == ".git" || ig.covers(f.path, e.kind == unix.S_IFDIR)
		if err := w.visit(f); err != nil {
			return err
		}
		if e.kind == unix.S_IFDIR && !f.ignored && !f.deepest {
			if err := w.enter(ctx, f, ig, level+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) enter(ctx context.Context, f found, ig *ignores, level int) error {
	fd, err := openat(f.dir, f.name, unix.O_DIRECTORY, 0)
	if err != nil {
		w.unreadable++
		return nil
	}
	defer unix.Close(fd)
	if level > maxDepth || onProc(fd) {
		w.unreadable++
		return nil
	}
	return w.folder(ctx, fd, f.path, ig, level)
}
