package secretfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

const maxFiles = 1024 // each hidden file costs a mount

// File is a file to hide.
type File struct {
	// Path is absolute, and InRepo starts at the nearest repository.
	Path, InRepo string
	// Tracked says that the index lists it all the same.
	Tracked bool
}

// A Set follows the secret files of one workspace. It is safe for concurrent use.
type Set struct {
	workspace string
	repo      gitmeta.Repo
	path      string // of the record, or ""

	mu     sync.Mutex
	tree   *tree
	known  record
	hidden []File
	// claims holds, by name, the files that the sandbox is writing.
	claims map[string]*claim
	// files and indexes are what the last decision rested on. settled says that any change to them would show.
	files, indexes map[string]Stamp
	settled        bool
}

// Open looks at a workspace, which is absolute and free of links. record names
// a file, out of any sandbox's reach, that keeps the answers between runs; with
// "" they last as long as the Set. The folder skip is not searched.
//
// Open may go by an earlier run's walk. Call [Set.Search] before anything runs.
func Open(workspace string, repo gitmeta.Repo, record, skip string) (*Set, error) {
	return open(&tree{root: workspace, skip: skip}, repo, record)
}

// OpenAround is Open for all of the repository at top, of which the workspace is a subfolder. own is the record that
// the workspace would have by itself. A command can make it a repository of its own, and that must bring no first look.
func OpenAround(top, workspace string, repo gitmeta.Repo, shared, own, skip string) (*Set, error) {
	err := (&Set{path: own}).update(func(r record) record {
		r.Version = cmp.Or(r.Version, version)
		return r
	})
	if err != nil {
		return nil, fmt.Errorf("keep the record of hidden files: %w", err)
	}
	return open(&tree{root: top, first: workspace[len(top)+1:], skip: skip}, repo, shared)
}

func open(t *tree, repo gitmeta.Repo, record string) (s *Set, err error) {
	t.folders = map[string]*folder{}
	s = &Set{workspace: t.root, repo: repo, path: record, claims: map[string]*claim{}, tree: t}
	if record != "" {
		if s.known, err = load(record); err != nil {
			return nil, fmt.Errorf("read the record of hidden files: %w", err)
		}
		s.tree.file = strings.TrimSuffix(record, ".json") + ".tree"
	}
	remembered := s.tree.load() && s.known.Version == version
	return s, s.refresh(!remembered)
}

// Close frees what watches a large workspace.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tree.watch.close()
}

// Hidden returns the files to hide as of the last look, sorted.
func (s *Set) Hidden() []File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hidden
}

// Repositories returns the folders beneath the workspace that hold a .git.
func (s *Set) Repositories() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tree.repos
}

// Missed says what the last walk could not search, or returns "".
func (s *Set) Missed() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tree.missed
}

// Search finds every file that has appeared or changed. It lists only the folders that have changed.
func (s *Set) Search() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refresh(true)
}

// Glance is the look to take during and straight after a sandbox's own work. It always
// looks at the top folder and at known names, and walks the rest about once a second.
func (s *Set) Glance() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refresh(time.Now().After(s.tree.due))
}

func (s *Set) refresh(walk bool) error {
	return hostfs.Search(func(host *hostfs.Reader) error { return s.look(host, walk) })
}

func (s *Set) look(host *hostfs.Reader, walk bool) error {
	// Stamps are taken before the decision, so that a change during it is seen next time.
	now := time.Now()
	names, err := s.tree.candidates(walk)
	if err != nil {
		return fmt.Errorf("look for secret files in %s: %w", s.workspace, err)
	}
	// A command can put a name that we know out of the walk's reach.
	known := s.known.names()
	files := map[string]Stamp{}
	names = slices.AppendSeq(names, maps.Keys(known))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		hidden, recorded := known[name]
		switch st, err := StampOf(path.Join(s.workspace, name)); {
		case errors.Is(err, unix.EACCES) && (hidden || !recorded):
			files[name] = Stamp{}
		case !host.OK(err) || st.kind == unix.S_IFDIR: // some secret managers serve .env as a FIFO
		default:
			files[name] = st
		}
	}
	if s.settled && maps.Equal(files, s.files) && !s.indexChanged() {
		return nil
	}
	s.settled = false
	// Even an empty first look is recorded, so that no later one counts as the first.
	if len(files) > 0 || s.known.Version != version {
		j := &judge{host: host, set: s, files: files, entries: map[string]map[string]gitmeta.Entry{}, indexes: map[string]Stamp{}}
		if err := s.update(j.decide); err != nil {
			return fmt.Errorf("keep the record of hidden files: %w", err)
		}
		s.hidden, s.indexes = j.hidden, j.indexes
	} else {
		s.hidden, s.indexes = nil, nil
	}
	if len(s.hidden) > maxFiles {
		return hint.With(fmt.Errorf("more than %d files in %s look secret, such as %s",
			maxFiles, s.workspace, s.hidden[maxFiles].Path), "remove or commit some, or use a smaller folder as the workspace")
	}
	s.files, s.settled = files, !host.Failed() && allSettled(files, now) && allSettled(s.indexes, now)
	return nil
}

func allSettled(stamps map[string]Stamp, now time.Time) bool {
	for _, st := range stamps {
		if !st.SettledAt(now) {
			return false
		}
	}
	return true
}

func (s *Set) indexChanged() bool {
	for file, old := range s.indexes {
		if st, _ := StampOf(file); st != old { // a missing index has the zero stamp
			return true
		}
	}
	return false
}

// treeOf returns the nearest folder above a file that holds a .git, or else the workspace.
func (s *Set) treeOf(name string) string {
	for dir := path.Dir(path.Join(s.workspace, name)); dir != "/"; dir = path.Dir(dir) {
		if _, err := StampOf(dir + "/.git"); err == nil {
			return dir
		}
	}
	return s.workspace
}

// repoAt serves only to read an index, which reveals nothing by itself, so any pointer may be followed.
func (s *Set) repoAt(host *hostfs.Reader, tree string) gitmeta.Repo {
	if tree == s.workspace && s.repo.GitDir != "" {
		return s.repo
	}
	return gitmeta.Inspect(host, tree, func(string) bool { return true })
}
