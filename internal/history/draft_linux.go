package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// roomAtOnce is how much a journal may grow before it asks again.
const roomAtOnce = 1 << 20

// A Draft is a part that is being written. It is safe for concurrent use, until it is sealed.
type Draft struct {
	// Journal is locked for as long as any copy of it is open.
	Journal *os.File

	part      *Part
	store     *Store
	workspace Workspace
	spared    []string
	named     protect.Named

	mu    sync.Mutex
	blobs uint32
	// taken is what its call's entry takes, or may. It is counted at the first need.
	taken int64
}

// Begin starts a part. rules say what its sandbox may write.
func (s *Store) Begin(w Workspace, c Call, rules *protect.Rules) (*Draft, error) {
	// Sealed any later, a killed writer's part would take this call's changes for its own.
	for _, n := range s.unsealed(c) {
		if n.dir == s.PartsFolder(w, c.User) {
			_, _ = s.recover(w, n) // the next reader reports it
		}
	}
	return s.begin(w, about{Call: c, Roots: rules.Roots, Unlocked: rules.Unlocked, Contained: rules.Contained}, rules.Named())
}

func (s *Store) begin(w Workspace, a about, named protect.Named) (_ *Draft, err error) {
	a.Version, a.Workspace = version, w.Path
	d := &Draft{store: s, workspace: w, spared: []string{a.ID}, named: named, part: &Part{about: a, name: name{dir: s.folders(w, a.User)[0], began: time.Now(), call: a.ID}}}
	dir := d.part.path()
	if d.Journal, err = hostfs.LockFile(filepath.Join(dir, journalFile)); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	text, _ := json.Marshal(a) // plain data always encodes
	if err := os.WriteFile(filepath.Join(dir, aboutFile), text, 0o600); err != nil {
		return nil, errors.Join(err, d.Journal.Close(), os.RemoveAll(dir))
	}
	return d, nil
}

// Room lets the journal grow by at least size bytes, and says by how many.
func (d *Draft) Room(size int64) (int64, error) {
	return d.reserve(size, roomAtOnce)
}

// reserve makes room within the bounds on one entry and on all of a user's.
func (d *Draft) reserve(size, want int64) (int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	most := d.store.MaxEntry
	if most > 0 && size > 0 {
		if d.taken == 0 {
			d.taken = entrySize(d.part.name)
		}
		if d.taken+size > most+roomAtOnce { // so that one file of that very size fits
			return 0, fmt.Errorf("history cannot keep what this would replace: one call may replace %s here; "+
				"change or delete the rest in a further call, or have the operator raise serve.quotas.disk", policy.Size(most))
		}
	}
	granted, err := d.store.reserve(d.part.User, size, want, d.spared)
	if size > 0 {
		d.taken += granted
	}
	return granted, err
}

// entrySize adds up all parts of one part's call.
func entrySize(part name) (size int64) {
	names, _ := namesIn(part.dir) // the store's own count reports it
	for _, n := range names {
		if n.call == part.call {
			size += n.bytes()
		}
	}
	return size
}

// Size is the journal's so far. A nil Draft has none.
func (d *Draft) Size() int64 {
	if d == nil {
		return 0
	}
	info, err := d.Journal.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// blob reserves room for an open file, and a number.
func (d *Draft) blob(fd int) (number uint32, file string, err error) {
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = unix.EINVAL
	}
	if err == nil {
		_, err = d.reserve(min(stat.Blocks*512, stat.Size+block), 0)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.blobs++
	return d.blobs, filepath.Join(d.part.path(), strconv.Itoa(int(d.blobs))), err
}

// Link keeps an open file by giving it a name in the part. A link cannot cross mounts, so
// the file is found again at its path on the host. That is never opened for more than its identity.
func (d *Draft) Link(fd int, file string) (uint32, error) {
	if !hostfs.WithinAny(file, d.part.Roots) {
		return 0, unix.EXDEV
	}
	found, err := unix.Openat2(unix.AT_FDCWD, file, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return 0, err
	}
	defer unix.Close(found)
	theirs, _, _ := journal.Look(fd, "", unix.AT_EMPTY_PATH)
	ours, _, _ := journal.Look(found, "", unix.AT_EMPTY_PATH)
	folder, _, _ := journal.Look(int(d.Journal.Fd()), "", unix.AT_EMPTY_PATH)
	// A file that its owner cannot read would be of no use there.
	if ours.ID != theirs.ID || ours.Device != folder.Device || ours.Mode&0o400 == 0 {
		return 0, unix.EXDEV
	}
	number, blob, err := d.blob(fd)
	if err != nil {
		return 0, err
	}
	return number, unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(found), unix.AT_FDCWD, blob, unix.AT_SYMLINK_FOLLOW)
}

// Copy keeps an open file's content.
func (d *Draft) Copy(fd int) (uint32, error) {
	number, blob, err := d.blob(fd)
	if err == nil {
		err = copyTo(blob, fd)
	}
	return number, err
}

func copyTo(file string, fd int) error {
	to, err := unix.Open(file, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(to)
	if err = copyFile(to, fd); err != nil {
		_ = unix.Unlink(file)
	}
	return err
}

// copyFile fills an empty file: as a clone if the file system can, and else with the same holes.
func copyFile(to, from int) error {
	if unix.IoctlFileClone(to, from) == nil {
		return nil
	}
	size, err := unix.Seek(from, 0, io.SeekEnd)
	for at := int64(0); err == nil && at < size; {
		var end int64
		if at, err = unix.Seek(from, at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return unix.Ftruncate(to, size)
		} else if err == nil {
			end, err = unix.Seek(from, at, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = unix.Seek(to, at, io.SeekStart)
		}
		// What a writer adds meanwhile has no room reserved.
		for n := 1; err == nil && n > 0 && at < min(end, size); {
			n, err = unix.Sendfile(to, from, &at, int(min(min(end, size)-at, 1<<30)))
		}
		at = max(at, end)
	}
	if err != nil {
		return err
	}
	return unix.Ftruncate(to, size)
}
