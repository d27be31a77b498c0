package history

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/hostfs"
)

// A disk is how history reaches the paths that a journal names, which a sandbox chose. It is used on
// a thread that Landlock confines to the roots and the store. It follows no link, and leaves no root.
type disk struct {
	// top stands for the host's root folder.
	top   int
	roots []string
	// inVolume says that the workspace lies in one.
	inVolume bool
	// last is the folder that was opened last, since paths come sorted.
	last    string
	lastFD  int
	missing bool
	// unlocked holds the modes of folders and files that their owner could not enter or read.
	unlocked []unlocked
}

type unlocked struct {
	fd    int
	state journal.State
}

// confined runs work on such a thread, which ends with it.
func confined(w Workspace, roots []string, store string, work func(*disk) error) error {
	top, inVolume, err := w.openTop()
	if err != nil {
		return err
	}
	defer top.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		d := &disk{top: int(top.Fd()), roots: roots, inVolume: inVolume, lastFD: -1}
		paths := []string{store}
		for _, root := range roots {
			paths = append(paths, d.local()+root)
		}
		err := confine(paths)
		if err == nil {
			err = work(d)
		}
		d.relock()
		done <- err
	}()
	return <-done
}

func (w Workspace) openTop() (top *os.File, inVolume bool, err error) {
	if w.Volume != nil {
		if top, err := w.Volume.View(); top != nil || err != nil {
			return top, true, err
		}
	}
	top, err = os.OpenFile("/", unix.O_PATH, 0)
	return top, false, err
}

// lasting leaves the device out of an ID where the birth time can do without it. A volume is another
// device each time that it is mounted, and history would take each file for a new one after a restart.
func (d *disk) lasting(id journal.ID) journal.ID {
	if d.inVolume && id.Born != 0 {
		id.Device = 0
	}
	return id
}

// local is a path to top.
func (d *disk) local() string { return "/proc/self/fd/" + strconv.Itoa(d.top) }

func confine(paths []string) error {
	const fileRights = landlock.AccessFSReadFile | landlock.AccessFSWriteFile
	const rights = landlock.AccessFSRefer<<1 - 1 // all of ABI 2
	ruleset, err := landlock.LandlockCreateRuleset(&landlock.RulesetAttr{HandledAccessFS: rights}, 0)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
		return nil // only gVisor starts on such a host, and doctor says so
	} else if err != nil {
		return fmt.Errorf("apply Landlock: %w", err)
	}
	defer unix.Close(ruleset)
	for _, file := range paths {
		fd, err := unix.Open(file, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			continue // what has gone needs no right
		}
		if landlock.LandlockAddPathBeneathRule(ruleset, &landlock.PathBeneathAttr{AllowedAccess: rights &^ landlock.AccessFSExecute, ParentFd: fd}, 0) != nil {
			_ = landlock.LandlockAddPathBeneathRule(ruleset, &landlock.PathBeneathAttr{AllowedAccess: fileRights, ParentFd: fd}, 0)
		}
		_ = unix.Close(fd)
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
		return fmt.Errorf("apply Landlock: %w", errno)
	}
	return nil
}

func (d *disk) holds(file string) bool {
	return path.IsAbs(file) && path.Clean(file) == file && hostfs.WithinAny(file, d.roots)
}

func (d *disk) openPath(file string, flags uint64) (int, error) {
	return unix.Openat2(d.top, "."+file, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// parent returns the folder that holds a file. It stays open until the next call.
func (d *disk) parent(file string) (fd int, err error) {
	if !d.holds(file) {
		return -1, unix.EXDEV
	}
	dir := path.Dir(file)
	if dir == d.last && d.missing {
		return -1, unix.ENOENT
	} else if dir == d.last {
		return d.lastFD, nil
	}
	d.forget()
	// By way of "/.", so that the right to enter it is checked too.
	if fd, err = d.openPath(dir+"/.", unix.O_DIRECTORY); errors.Is(err, unix.EACCES) && d.unlock(dir, 0o500) {
		fd, err = d.openPath(dir+"/.", unix.O_DIRECTORY)
	}
	if d.missing = errors.Is(err, unix.ENOENT); err == nil || d.missing {
		d.last, d.lastFD = dir, fd
	}
	return fd, err
}

// forget is for when folders may have been replaced.
func (d *disk) forget() {
	_ = unix.Close(d.lastFD)
	d.last, d.lastFD = "", -1
}

// unlock lends a file, and the folders above it, the owner's rights that a call may have taken away.
func (d *disk) unlock(file string, rights uint32) bool {
	if !d.holds(file) {
		return false
	}
	fd, err := d.openPath(file, 0)
	if errors.Is(err, unix.EACCES) && d.unlock(path.Dir(file), 0o500) {
		fd, err = d.openPath(file, 0)
	}
	if err != nil {
		return false
	}
	state, _, err := journal.Look(fd, "", unix.AT_EMPTY_PATH)
	if err != nil || state.Mode&rights == rights || chmod(fd, state.Mode|rights) != nil {
		_ = unix.Close(fd)
		return err == nil && state.Mode&rights == rights
	}
	d.unlocked = append(d.unlocked, unlocked{fd, state})
	return true
}

func chmod(fd int, mode uint32) error {
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), mode&0o7777)
}

// relock takes back what unlock lent.
func (d *disk) relock() {
	d.forget()
	for _, u := range slices.Backward(d.unlocked) {
		_ = chmod(u.fd, u.state.Mode)
		_ = unix.Close(u.fd)
	}
	d.unlocked = nil
}

// look returns what lies at a path. Beneath a link or a file, nothing does.
func (d *disk) look(file string) (s journal.State, err error) {
	dir, err := d.parent(file)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return s, nil
	} else if err == nil {
		s, _, err = journal.Look(dir, path.Base(file), unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil {
		return s, fmt.Errorf("%s: %w", file, err)
	}
	if i := slices.IndexFunc(d.unlocked, func(u unlocked) bool { return u.state.ID == s.ID }); i >= 0 {
		s.Mode = d.unlocked[i].state.Mode
	}
	s.ID = d.lasting(s.ID)
	return s, nil
}

// open opens a file or folder, if it is still the one that was looked at.
func (d *disk) open(file string, s journal.State) (content, error) {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	dir, err := d.parent(file)
	if err != nil {
		return content{}, err
	}
	fd, err := unix.Openat(dir, path.Base(file), flags, 0)
	if errors.Is(err, unix.EACCES) && d.unlock(file, 0o400) {
		fd, err = unix.Openat(dir, path.Base(file), flags, 0)
	}
	if err != nil {
		return content{}, fmt.Errorf("%s: %w", file, err)
	}
	if now, _, _ := journal.Look(fd, "", unix.AT_EMPTY_PATH); d.lasting(now.ID) != d.lasting(s.ID) {
		return content{}, errors.Join(fmt.Errorf("%s is being changed", file), unix.Close(fd))
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // or Go would try to poll it
	opened := os.NewFile(uintptr(fd), file)
	return content{io.NewSectionReader(opened, 0, s.Size), opened, true}, nil
}

// holdsSame reports whether a regular file has the content that a part kept.
func (d *disk) holdsSame(file string, s journal.State, p *Part, kept span) bool {
	if kept.File == "" || s.Type() != journal.Regular || s.Size != kept.Size {
		return false
	}
	now, err := d.open(file, s)
	if err != nil {
		return false
	}
	defer now.close()
	old, err := p.open(kept)
	if err != nil {
		return false
	}
	defer old.close()
	a, b := make([]byte, min(s.Size+1, 256<<10)), make([]byte, min(s.Size+1, 256<<10))
	for left := s.Size; left > 0; left -= int64(len(a)) {
		a, b = a[:min(left, int64(len(a)))], b[:min(left, int64(len(b)))]
		_, first := io.ReadFull(now, a)
		if _, second := io.ReadFull(old, b); first != nil || second != nil || !bytes.Equal(a, b) {
			return false
		}
	}
	return true
}
