package secretfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The bounds of one walk. Tests lower them.
var (
	maxFolders = 50_000
	maxEntries = 1_000_000
)

const (
	maxCandidates = 8192
	// manyFolders is the size from which a walk is worth saving and watching.
	manyFolders = 256
)

// A tree is a walk of the workspace that is remembered. A folder's stamp
// changes when an entry comes or goes, so only such folders are listed again.
type tree struct {
	root, skip string
	first      string // the workspace's path from the root, if that is the repository around it
	file       string // where it is kept between runs, or ""

	folders map[string]*folder // by path from the root, which is ""
	walks   int
	due     time.Time // when the next walk beside running commands is affordable
	watch   watch

	// What the last walk came to.
	names, repos []string
	missed       string
}

// A folder is one listing. Its paths start at the root.
type folder struct {
	stamp       Stamp // zero if a change might not show
	entries     int
	names, subs []string
	repo        bool
	watched     bool
}

// candidates returns the paths that may be secret by their names. Without walk, it looks only at the top folder again.
func (t *tree) candidates(walk bool) ([]string, error) {
	top, err := t.look("", maxEntries)
	if err != nil {
		return nil, err
	}
	if top.entries > maxEntries {
		return nil, fmt.Errorf("the folder has more than %d entries; use a smaller one as the workspace", maxEntries)
	}
	if walk {
		began := time.Now()
		if t.walks++; t.walks == 3 && len(t.folders) >= manyFolders { // one command's sandbox would gain nothing
			t.watch.open(t.root, len(t.folders))
		}
		if !t.watch.quiet(top.stamp) {
			err = t.walk(t.look)
		}
		t.due = time.Now().Add(max(time.Second, 50*time.Since(began)))
	}
	names := slices.Concat(top.names, t.names)
	if t.first != "" {
		if f, err := t.look(t.first, maxEntries); err == nil { // a walk reports any failure
			names = append(names, f.names...)
		}
	}
	return names, err
}

// walk goes breadth first, so that a bound cuts off the deepest folders. It finishes the workspace before the rest.
func (t *tree) walk(look func(dir string, limit int) (*folder, error)) error {
	var names, repos []string
	seen, missed, entries, fresh := make(map[string]*folder, len(t.folders)), "", 0, false
	for queue, rest := []string{t.first}, t.first != ""; len(queue) > 0 || rest; queue = queue[1:] {
		if len(queue) == 0 {
			queue, rest = []string{""}, false
		}
		dir, old := queue[0], t.folders[queue[0]]
		if seen[dir] != nil {
			continue
		}
		f, err := look(dir, maxEntries-entries)
		switch {
		case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE), errors.Is(err, unix.ENOMEM):
			return err
		case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.EACCES) && !isOurs(path.Join(t.root, dir)):
			continue // gone, or closed to the sandbox too
		case err != nil:
			missed = fmt.Sprintf("%q cannot be listed", dir)
			continue
		}
		seen[dir], entries, fresh = f, entries+f.entries, fresh || f != old
		if len(seen) > maxFolders || entries > maxEntries || len(names)+len(f.names) > maxCandidates {
			missed = fmt.Sprintf("the search stopped at %q, having reached its bound of %d folders, %d entries or %d files with a secret's name",
				dir, maxFolders, maxEntries, maxCandidates)
			break
		}
		names, queue = append(names, f.names...), append(queue, f.subs...)
		if f.repo && dir != "" {
			repos = append(repos, path.Join(t.root, dir))
		}
	}
	t.folders, t.names, t.repos, t.missed = seen, names, repos, missed
	t.watch.walked()
	if fresh && t.walks == 1 && (len(seen) >= manyFolders || entries >= 16*manyFolders) {
		t.save()
	}
	return nil
}

// look returns a folder's listing, from memory if the folder has not changed.
func (t *tree) look(dir string, limit int) (*folder, error) {
	now, at, old := time.Now(), t.root+"/"+dir, t.folders[dir]
	// Each watch is set before the look that it vouches for.
	if old != nil && !old.watched {
		old.watched = t.watch.add(at)
	}
	st, err := StampOf(at)
	if err != nil {
		return nil, err
	}
	t.watch.covers(st)
	if old != nil && old.stamp == st {
		return old, nil
	}
	f := &folder{watched: t.watch.add(at)}
	if err := t.list(f, dir, limit); err != nil {
		return nil, err
	}
	if st.SettledAt(now) && f.entries <= limit {
		f.stamp = st
	}
	t.folders[dir] = f
	return f, nil
}

// list stops soon after limit entries.
func (t *tree) list(f *folder, dir string, limit int) error {
	at := path.Join(t.root, dir)
	file, err := os.OpenFile(at, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	for f.entries <= limit {
		batch, err := file.ReadDir(1024)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		f.entries += len(batch)
		for _, e := range batch {
			switch name := e.Name(); {
			case name == ".git":
				f.repo = true
			case !e.IsDir() && IsCandidate(name):
				f.names = append(f.names, path.Join(dir, name))
			case e.IsDir() && !slices.Contains(dependencyFolders, name) && !slices.Contains([]string{t.skip, "/proc", "/sys"}, path.Join(at, name)):
				f.subs = append(f.subs, path.Join(dir, name))
			}
		}
	}
	slices.Sort(f.subs)
	return nil
}
