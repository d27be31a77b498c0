package server

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/mitten/mitten/internal/store"
)

// disk is a user's use of the disk. No file system quota can be set without
// root, so it is measured, while a session of theirs runs.
type disk struct {
	// used is the last measure, and arriving is what uploads hold so far. guessed
	// is what they have written since, though it may have replaced as much.
	used, arriving, guessed atomic.Int64
	// here is the part of used that lies on this volume.
	here              atomic.Int64
	changed, watching atomic.Bool
	// freed says that something has been deleted since the last measure began.
	freed atomic.Bool
	// undoing counts the undos that run.
	undoing atomic.Int64
	// blamed says that the user was writing when the disk ran low, and stopping that their calls are being ended for a writer unknown.
	blamed, stopping atomic.Bool
	measuring        sync.Mutex
	// history is what that took when the disk last had room, or at the first measure. measuring guards it.
	history *int64
	first   sync.Once
	// In a cluster, used includes what lies elsewhere. unreported is the size of each session here, until
	// the other replicas have been told, and measured is when that was taken, in nanoseconds since 1970.
	unreported atomic.Pointer[map[string]int64]
	measured   atomic.Int64
	// watch belongs to whoever set watching.
	watch diskWatch
}

// room returns how many more bytes the user may store.
func (u *user) room() int64 {
	return int64(u.server.quotas.Disk) - u.disk.used.Load() - u.disk.guessed.Load() - u.disk.arriving.Load()
}

// full reports whether the user is over the quota, and never on a guess.
func (u *user) full() bool {
	if u.room() >= 0 {
		return false
	}
	if u.disk.guessed.Load() > 0 || u.disk.freed.Load() || u.mayHaveFreed() {
		u.measureDisk()
	}
	return u.room() < 0
}

// noteFreed lets the very next call pass, if the user is now within the quota.
func (u *user) noteFreed() {
	u.disk.freed.Store(true)
	if u.room() < 0 || u.disk.blamed.Load() {
		u.measureDisk()
	}
	u.watchDisk()
}

func (u *user) measureDisk() (used int64) {
	u.disk.measuring.Lock()
	defer u.disk.measuring.Unlock()
	guessed := u.disk.guessed.Load()
	u.disk.freed.Store(false)
	records, err := u.server.Own.Sessions(context.Background(), u.name)
	if err != nil {
		return u.disk.used.Load()
	}
	records = slices.DeleteFunc(records, func(r store.Session) bool { return !u.server.isHere(r) })
	elsewhere, err := u.diskElsewhere(records)
	if err != nil {
		return u.disk.used.Load()
	}
	sizes := map[string]int64{}
	for _, record := range records {
		for _, dir := range u.server.foldersOf(record) {
			if info, err := os.Lstat(dir); err == nil && locked(info) {
				_ = os.Chmod(dir, info.Mode()|0o500)
			}
			if root, err := os.OpenRoot(dir); err == nil { // it may not have been made yet
				sizes[record.ID] += sizeOf(root, 0, int64(u.server.quotas.Disk))
			}
		}
		used += sizes[record.ID]
	}
	if u.server.shared() {
		used += u.measureVolumes(records, sizes)
		used += u.trimHistory(used + elsewhere)
	}
	u.noteSizes(records, sizes, used)
	u.disk.here.Store(used)
	used += elsewhere
	u.disk.used.Store(used)
	u.disk.guessed.Add(-guessed)
	return used
}

// trimHistory leaves history the room that the user's files do not take, so that it never keeps them over the quota.
// The newest entry stays, and those of running calls, which may take as much as it or the quota. It returns what is beyond that.
func (u *user) trimHistory(files int64) (excess int64) {
	s, d := u.server, &u.disk
	now := s.space()
	var limit, allowed int64
	left, err := s.history.Trim(u.name, func(newest int64) int64 {
		limit, allowed = u.historyBounds(files, newest, now)
		return limit
	})
	if err == nil && left > max(limit, allowed) { // a limit that running calls put out of reach drops nothing
		left, err = s.history.Trim(u.name, func(newest int64) int64 {
			_, allowed = u.historyBounds(files, newest, now)
			return allowed
		})
	}
	if err != nil {
		s.Logger.Error("cannot trim a user's history", "user", u.name, "error", err)
	}
	if !now.low() || d.history == nil {
		d.history = &left
	}
	return max(left-allowed, 0)
}

// historyBounds returns what history is trimmed to, and how much of what then stays is not held against the user.
func (u *user) historyBounds(files, newest int64, now space) (limit, allowed int64) {
	d, quota := &u.disk, int64(u.server.quotas.Disk)
	limit, allowed = max(quota-files, newest), max(quota, newest)
	if now.low() && d.history != nil {
		// It must not fill the disk unseen, nor keep what is deleted to make room. The newest entry goes only from a user who is told so.
		switch {
		case d.blamed.Load():
			limit = min(limit, *d.history+now.free-now.reserve)
		case d.stopping.Load():
			limit = min(limit, *d.history+now.slack())
		default:
			limit = min(limit, max(*d.history+now.slack(), newest))
		}
	}
	if d.undoing.Load() > 0 { // or the files that it puts back would push out the entry that holds the rest
		allowed += u.server.maxEntry()
		limit = allowed
	}
	return limit, allowed
}

// maxEntry is what one call may replace. A file can be as large, and a user who is over the quota must be able to delete it.
func (s *Server) maxEntry() int64 { return 2 * int64(s.quotas.Disk) }

// sizeOf adds up the blocks beneath a folder, and closes it. A tree too deep to
// measure counts as the whole quota.
func sizeOf(root *os.Root, depth int, quota int64) (size int64) {
	defer root.Close()
	if depth > 256 {
		return quota
	}
	dir, err := root.Open(".")
	if err != nil {
		return 0 // files come and go
	}
	defer dir.Close()
	for {
		// In batches, since a user chooses how large a folder is.
		entries, err := dir.ReadDir(256)
		for _, entry := range entries {
			size += sizeOfEntry(root, entry, depth, quota)
		}
		if err != nil {
			return size
		}
	}
}

func sizeOfEntry(root *os.Root, entry fs.DirEntry, depth int, quota int64) int64 {
	info, err := entry.Info()
	if err != nil {
		return 0
	}
	stat := info.Sys().(*syscall.Stat_t)
	if !entry.IsDir() {
		// An empty file takes an inode, and each name of a file has its share.
		return max(512, stat.Blocks*512/int64(max(stat.Nlink, 1)))
	}
	if locked(info) {
		_ = root.Chmod(entry.Name(), info.Mode()|0o500)
	}
	inner, err := enter(root, entry.Name())
	if err != nil {
		return 0
	}
	return stat.Blocks*512 + sizeOf(inner, depth+1, quota)
}

// locked reports whether a folder's mode would hide what it holds.
func locked(folder fs.FileInfo) bool { return folder.Mode()&0o500 != 0o500 && os.Geteuid() != 0 }

// enter opens a folder, which may have become a FIFO since it was listed. By
// its bare name, OpenRoot would then wait for ever, and nothing be measured again.
func enter(root *os.Root, name string) (*os.Root, error) { return root.OpenRoot(name + "/.") }
