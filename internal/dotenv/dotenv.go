// Package dotenv decides which .env files at the top of a workspace are hidden
// from a sandbox.
//
// A tracked file is part of the project and stays visible. But a sandbox can
// write the index, so the index alone never reveals a file: it must also hold
// the file's very content, or the file must be one that was visible before. A
// record outside the workspace remembers both answers, and a name once hidden
// stays hidden.
package dotenv

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/gitmeta"
)

// Ignore holds gitignore lines for the names that may be hidden, so that
// git add -A passes over them. Put it before the user's own lines: the last
// match wins, and its exceptions should not undo theirs.
const Ignore = `/.env
/.env.*
!/.env/
!/.env.*/
!/.env*.example
!/.env*.sample
!/.env*.template
!/.env*.dist
!/.env*.defaults
`

const (
	prefix     = ".env"
	maxFiles   = 256 // each hidden file costs a mount
	maxEntries = 1 << 20
)

var harmless = []string{".example", ".sample", ".template", ".dist", ".defaults"}

func isSecretName(name string) bool {
	return name == prefix || strings.HasPrefix(name, prefix+".") && !slices.Contains(harmless, filepath.Ext(name))
}

// A Set follows the .env files of one workspace. It is safe for concurrent use.
type Set struct {
	workspace string
	repo      gitmeta.Repo
	path      string // of the record, or ""

	mu      sync.Mutex
	known   record
	hidden  []string
	visible bool // some file is visible, so a change to the index matters
	settled bool // any change since the last scan would show in the stamps
	folder  stamp
	index   stamp
}

// Open looks at a workspace, which is absolute and free of links. record names
// a file, out of any sandbox's reach, that keeps the answers between runs; with
// "" they last as long as the Set.
func Open(workspace string, repo gitmeta.Repo, record string) (*Set, error) {
	s := &Set{workspace: workspace, repo: repo, path: record}
	if _, err := s.Hidden(); err != nil {
		return nil, err
	}
	return s, nil
}

// Hidden returns the sorted, absolute paths of the files to hide that exist
// now. It costs one stat when nothing has changed, and two if a file is visible.
func (s *Set) Hidden() ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.refresh(false)
	if err != nil {
		return nil, err
	}
	return slices.Clone(s.hidden), nil
}

// Adopt keeps a visible, tracked file visible although it has been replaced.
// Call it straight after a sandbox's own work, which may have saved such a file
// by rename; the next Hidden would take that for a new file from outside.
func (s *Set) Adopt() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.visible {
		return nil
	}
	return s.refresh(true)
}

func (s *Set) refresh(adopt bool) error {
	// Stamps are taken before the scan, so that a change during it is seen next time.
	now := time.Now()
	folder, err := stampOf(s.workspace)
	if err != nil {
		return fmt.Errorf("look for .env files: %w", err)
	}
	if s.settled && folder == s.folder && (!s.visible || s.indexStamp() == s.index) {
		return nil
	}
	s.settled = false
	index := s.indexStamp()
	if err := s.scan(adopt); err != nil {
		return err
	}
	s.folder, s.index = folder, index
	s.settled = folder.settledAt(now) && (!s.visible || index.settledAt(now))
	return nil
}

func (s *Set) indexStamp() stamp {
	if s.repo.GitDir == "" {
		return stamp{}
	}
	// A missing index has the zero stamp, which differs from any real one.
	st, _ := stampOf(filepath.Join(s.repo.GitDir, "index"))
	return st
}

func (s *Set) scan(adopt bool) error {
	names, err := secretNames(s.workspace)
	if err != nil {
		return fmt.Errorf("look for .env files in %s: %w", s.workspace, err)
	}
	// Even an empty first look is recorded, so that no later one counts as the first.
	if len(names) > 0 || s.known.Version == 0 {
		if err := s.update(func(r record) record { return s.decide(r, names, adopt) }); err != nil {
			return fmt.Errorf("keep the record of hidden .env files: %w", err)
		}
	}
	s.hidden, s.visible = nil, false
	for _, name := range names {
		if _, ok := s.known.Visible[key(name)]; ok {
			s.visible = true
		} else {
			s.hidden = append(s.hidden, filepath.Join(s.workspace, name))
		}
	}
	return nil
}

// decide returns the record that follows from old and the files present.
func (s *Set) decide(old record, names []string, adopt bool) record {
	next := record{Version: version, Full: old.Full, Hidden: slices.Clone(old.Hidden), Visible: map[string]string{}}
	if len(names) == 0 {
		return next
	}
	firstLook := old.Version == 0
	tracked := s.repo.Entries(prefix)
	for _, name := range names {
		if slices.Contains(old.Hidden, key(name)) {
			continue
		}
		path := filepath.Join(s.workspace, name)
		id, err := identify(path)
		if err != nil {
			// It has just gone, as it does while git checks it out. Leaving it
			// out of the record hides it for this once only.
			continue
		}
		entry, ok := tracked[name]
		was, wasVisible := old.Visible[key(name)]
		switch {
		case ok && wasVisible && (was == id || adopt),
			ok && firstLook && entry.Seen,
			ok && (wasVisible || !old.Full) && entry.Matches(path):
			next.Visible[key(name)] = id
		case len(next.Hidden) < maxRecorded:
			next.Hidden = append(next.Hidden, key(name))
		default:
			next.Full = true
		}
	}
	return next
}

// secretNames lists all but folders: some secret managers serve .env as a FIFO.
func secretNames(dir string) ([]string, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var names []string
	for seen := 0; seen < maxEntries; {
		batch, err := f.ReadDir(1024)
		if err == io.EOF {
			slices.Sort(names)
			return slices.Compact(names), nil
		} else if err != nil {
			return nil, err
		}
		seen += len(batch)
		for _, e := range batch {
			if isSecretName(e.Name()) && !e.IsDir() {
				names = append(names, e.Name())
			}
		}
		if len(names) > maxFiles {
			return nil, fmt.Errorf("more than %d files are named .env.*; move some into a subfolder", maxFiles)
		}
	}
	return nil, fmt.Errorf("the folder has more than %d entries; use a smaller one as the workspace", maxEntries)
}

// A stamp changes whenever its file does, once it has settled.
type stamp struct {
	inode             uint64
	modified, changed int64 // in nanoseconds
}

// settledAt reports whether a change after now is sure to alter the stamp. File
// times advance by the kernel's tick, or by whole seconds on some filesystems.
func (s stamp) settledAt(now time.Time) bool {
	tick := 50 * time.Millisecond
	if s.changed%int64(time.Second) == 0 {
		tick = 3 * time.Second
	}
	return now.Sub(time.Unix(0, s.changed)) > tick
}
