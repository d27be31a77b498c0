package history

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

const (
	// block is what the smallest file takes.
	block = 4 << 10
	// recount is how long a count of a user's history is trusted. Other processes add to it too.
	recount = 2 * time.Second
)

type usage struct {
	bytes   int64
	counted time.Time
	// unsealed holds the parts that were open then.
	unsealed []name
}

// reserve makes room for at least size bytes of a user's, and grants up to want. Entries go oldest first, but none in spared.
func (s *Store) reserve(user string, size, want int64, spared []string) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.usages == nil {
		s.usages = map[string]*usage{}
	}
	u := s.usages[user]
	if u == nil || time.Since(u.counted) > recount || u.bytes+size > s.MaxSize {
		var err error
		if u, err = s.trim(user, func(int64) int64 { return s.MaxSize - size }, spared); err != nil {
			return 0, err
		}
		if s.usages[user] = u; u.bytes+size > s.MaxSize {
			return 0, fmt.Errorf("history cannot keep what this would replace: that takes %s more, and the limit is %s; "+
				"raise history.max_size, or set history.enabled: false", Size(size), policy.Size(s.MaxSize))
		}
	}
	granted := max(size, min(want, (s.MaxSize-u.bytes)/4))
	u.bytes += granted
	return granted, nil
}

// unsealed returns the parts that were open at the last count of a call's user, once.
func (s *Store) unsealed(c Call) (names []name) {
	_, _ = s.reserve(c.User, 0, 0, []string{c.ID}) // the call's first need reports it
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.usages[c.User]; u != nil {
		names, u.unsealed = u.unsealed, nil
	}
	return names
}

// spare takes size bytes of a user's room, if they are free.
func (s *Store) spare(user string, size int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.usages[user]
	if u == nil || u.bytes+size > s.MaxSize {
		return false
	}
	u.bytes += size
	return true
}

// Size words a number of bytes roughly.
func Size(bytes int64) string {
	size, unit := float64(bytes)/1024, 0
	for ; size >= 1000 && unit < 3; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGT"[unit])
}

// Trim drops a user's entries, oldest first, until they take at most a limit, and returns what they take then.
// limitFor is told what the newest entry takes. A look of the caller's own would miss one that grows or is sealed meanwhile.
func (s *Store) Trim(user string, limitFor func(newest int64) int64) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.usages, user)
	left, err := s.trim(user, func(newest int64) int64 { return max(limitFor(newest), 0) }, nil)
	return left.bytes, err
}

// trim also drops what is too old. If the limit is out of reach, that is all that it drops.
func (s *Store) trim(user string, limitFor func(newest int64) int64, spared []string) (*usage, error) {
	names, err := namesBeneath(s.Folder(user))
	var left, fixed, newest int64
	var unsealed []name
	for _, n := range names {
		if n.size == 0 {
			spared, unsealed = append(slices.Clip(spared), n.call), append(unsealed, n)
		}
	}
	for _, n := range names {
		size := n.bytes()
		if left += size; slices.Contains(spared, n.call) {
			fixed += size
		}
		if n.call == names[len(names)-1].call {
			newest += size
		}
	}
	limit := limitFor(newest)
	// An entry goes whole, since an undo of its later parts alone would pass for complete.
	dropped := map[string]bool{}
	for _, n := range names {
		if !slices.Contains(spared, n.call) && (dropped[n.call] || time.Since(n.began) > s.MaxAge || left > limit && fixed <= limit) {
			dropped[n.call], left, err = true, left-n.size, errors.Join(err, drop(n))
		}
	}
	return &usage{left, time.Now(), unsealed}, err
}

// namesBeneath lists a user's parts in all workspaces, oldest first.
func namesBeneath(folder string) (all []name, err error) {
	workspaces, _ := os.ReadDir(folder) // there is none before the first change
	for _, workspace := range workspaces {
		names, failed := namesIn(filepath.Join(folder, workspace.Name()))
		all, err = append(all, names...), errors.Join(err, failed)
	}
	slices.SortFunc(all, func(a, b name) int { return a.began.Compare(b.began) })
	return all, err
}

// bytes is what a part takes on the disk.
func (n name) bytes() int64 {
	if n.size > 0 {
		return n.size
	}
	return sizeOf(n.path())
}

func sizeOf(dir string) int64 {
	size := int64(block)
	entries, _ := os.ReadDir(dir) // it may just have been sealed
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += hostfs.DiskSize(info)
		}
	}
	return size
}

// drop takes a part's name away first, so that a kill leaves no half of it in view.
func drop(n name) error {
	gone := filepath.Join(n.dir, "dropped")
	if err := os.RemoveAll(gone); err != nil {
		return err
	}
	if os.Rename(n.path(), gone) != nil {
		return nil //nolint:nilerr // another process was quicker
	}
	return os.RemoveAll(gone)
}

// Forget drops all history of a workspace.
func (s *Store) Forget(w Workspace) error {
	dirs := s.folders(w, "")
	var err error
	for _, dir := range append(dirs, LockFile(s.State, w)) {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}

// folders returns those that hold a workspace's parts: one user's, or for "" everyone's.
func (s *Store) folders(w Workspace, user string) (dirs []string) {
	if user != "" {
		return []string{filepath.Join(s.Folder(user), w.key())}
	}
	for _, folder := range s.userFolders() {
		dirs = append(dirs, filepath.Join(folder, w.key()))
	}
	return dirs
}

func (s *Store) userFolders() (dirs []string) {
	users := filepath.Dir(s.Folder(""))
	entries, _ := os.ReadDir(users) // there is none before the first change
	for _, entry := range entries {
		dirs = append(dirs, filepath.Join(users, entry.Name()))
	}
	return dirs
}

// Freed is history that [Store.Prune] dropped.
type Freed struct {
	Workspace, Why string
	Bytes          int64
}

// Prune drops the entries that are beyond the bounds or whose workspace has gone, and all those of the workspaces in whole.
func (s *Store) Prune(dryRun bool, whole ...Workspace) (freed []Freed, err error) {
	for _, folder := range s.userFolders() {
		names, failed := namesBeneath(folder)
		err = errors.Join(err, failed)
		var left int64
		for _, n := range names {
			left += n.bytes()
		}
		workspaces, dropped := map[string]string{}, map[string]string{}
		for _, n := range names {
			if p, unread := readAbout(n); workspaces[n.dir] == "" && unread == nil {
				workspaces[n.dir] = p.Workspace
			}
			why := dropped[n.call]
			switch _, missing := os.Stat(workspaces[n.dir]); {
			case n.size == 0 && isOpen(n):
				continue
			case slices.ContainsFunc(whole, func(w Workspace) bool { return w.key() == filepath.Base(n.dir) }):
				why = "all of it"
			case workspaces[n.dir] != "" && errors.Is(missing, os.ErrNotExist):
				why = "its workspace is gone"
			case time.Since(n.began) > s.MaxAge:
				why = "older than history.max_age"
			case left > s.MaxSize:
				why = "beyond history.max_size"
			case why == "":
				continue
			}
			dropped[n.call], left, freed = why, left-n.bytes(), addFreed(freed, Freed{workspaces[n.dir], why, n.bytes()})
			if !dryRun {
				err = errors.Join(err, drop(n))
				_ = os.Remove(n.dir) // once it is empty
			}
		}
	}
	return freed, err
}

func addFreed(list []Freed, f Freed) []Freed {
	if i := slices.IndexFunc(list, func(old Freed) bool { return old.Workspace == f.Workspace && old.Why == f.Why }); i >= 0 {
		list[i].Bytes += f.Bytes
		return list
	}
	return append(list, f)
}

// isOpen reports whether a part's writer still lives. The supervisor and PID 1 share a lock on its journal.
func isOpen(n name) bool {
	held, err := hostfs.TryFile(filepath.Join(n.path(), journalFile))
	if err != nil {
		return !errors.Is(err, os.ErrNotExist) || time.Since(n.began) < time.Minute
	}
	_ = held.Close()
	return false
}
