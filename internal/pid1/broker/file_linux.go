//go:build amd64 || arm64

package broker

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1/notify"
)

// A target is a call's file, held open with O_PATH, or the reason why not.
type target struct {
	fd  int
	err error
}

// name leads to the very file that was opened, even if that is a link.
func (t target) name() string { return "/proc/self/fd/" + strconv.Itoa(t.fd) }

func openPath(dir int, name string, flags int) target {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	return target{fd, err}
}

func (c *call) proc(name string) string { return "/proc/" + strconv.Itoa(int(c.TID)) + "/" + name }

func (c *call) descriptor(arg int) target { return c.theirs(c.int(arg)) }

func (c *call) theirs(fd int) target {
	if fd == unix.AT_FDCWD {
		return openPath(unix.AT_FDCWD, c.proc("cwd"), 0)
	}
	t := openPath(unix.AT_FDCWD, c.proc("fd/"+strconv.Itoa(fd)), 0)
	if errors.Is(t.err, unix.ENOENT) {
		t.err = unix.EBADF
	}
	return t
}

// path opens the path in an argument as an *at call with these flags would.
func (c *call) path(dir, arg, flags int) target {
	name, err := c.text(arg)
	if err != nil {
		return target{err: err}
	}
	return c.resolve(dir, name, flags)
}

func (c *call) resolve(dir int, name string, flags int) target {
	follow := 0
	switch {
	case flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		return target{err: unix.EINVAL}
	case name == "" && flags&unix.AT_EMPTY_PATH != 0:
		return c.theirs(dir)
	case flags&unix.AT_SYMLINK_NOFOLLOW != 0:
		follow = unix.O_NOFOLLOW
	}
	for prefix, ours := range map[string]string{"/proc/self/": "", "/proc/thread-self/": "", "/dev/fd/": "fd/"} {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			return openPath(unix.AT_FDCWD, c.proc(ours+rest), follow)
		}
	}
	if strings.HasPrefix(name, "/") {
		return openPath(unix.AT_FDCWD, name, follow)
	}
	from := c.theirs(dir)
	if from.err != nil {
		return from
	}
	defer unix.Close(from.fd)
	return openPath(from.fd, name, follow)
}

// place returns where a target lies, and whether commands may write there.
// They can move a file only between such places, so the answer holds.
func (c *call) place(t target) (place string, writable bool) {
	place, _ = os.Readlink(t.name())
	return place, hostfs.WithinAny(place, c.Writable)
}

// change acts on a file that commands may write, or on a pipe or socket that has no name.
func (c *call) change(t target, act func(target) error) error {
	if t.err != nil {
		return t.err
	}
	defer unix.Close(t.fd)
	if place, writable := c.place(t); !writable && !strings.HasPrefix(place, "pipe:") && !strings.HasPrefix(place, "socket:") {
		return unix.EACCES
	}
	// While the call still waits, what we read was its own thread's.
	if err := notify.Ioctl(uintptr(c.listener), unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.ID)); err != nil {
		return err
	}
	return act(t)
}

// chmod needs no care for set-user-ID bits: the first filter refuses those before we are asked.
func chmod(mode int) func(target) error {
	return func(t target) error { return unix.Fchmodat(unix.AT_FDCWD, t.name(), uint32(mode), 0) }
}

// chown gives no file to another of the user's groups, which a set-group-ID program would lend to every account.
func chown(user, group int) func(target) error {
	return func(t target) error {
		var stat unix.Stat_t
		if group != -1 && group != int(int32(unix.Getegid())) && (unix.Fstat(t.fd, &stat) != nil || stat.Gid != uint32(group)) {
			return unix.EPERM
		}
		return unix.Fchownat(t.fd, "", user, group, unix.AT_EMPTY_PATH)
	}
}

func (c *call) setTimes(t target) error {
	if c.Args[2] == 0 {
		return unix.UtimesNanoAt(unix.AT_FDCWD, t.name(), nil, 0)
	}
	var times [2]unix.Timespec
	if err := c.bytes(2, unsafe.Slice((*byte)(unsafe.Pointer(&times)), unsafe.Sizeof(times))); err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, t.name(), times[:], 0)
}

const maxAttribute = 64 << 10 // as in the kernel

func (c *call) setAttribute(t target) error {
	name, err := c.text(1)
	switch {
	case err != nil:
		return err
	case c.Number == unix.SYS_REMOVEXATTR || c.Number == unix.SYS_LREMOVEXATTR || c.Number == unix.SYS_FREMOVEXATTR:
		return unix.Removexattr(t.name(), name)
	case c.Args[3] > maxAttribute:
		return unix.E2BIG
	}
	value := make([]byte, c.Args[3])
	if err := c.bytes(2, value); err != nil {
		return err
	}
	return unix.Setxattr(t.name(), name, value, c.int(4))
}

func (c *call) truncate(t target) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(int(c.TID), unix.RLIMIT_FSIZE, nil, &limit); err != nil {
		return err
	}
	if size := int64(c.Args[1]); size >= 0 && uint64(size) > limit.Cur {
		return unix.EFBIG
	}
	return unix.Truncate(t.name(), int64(c.Args[1]))
}

// shm returns the private file that stands for the one in /dev/shm that an argument names.
func (c *call) shm(arg int) (file string, ok bool) {
	name, _ := c.text(arg)
	name, ok = strings.CutPrefix(name, "/dev/shm/")
	return c.Shm + "/" + name, ok && name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

// openShm follows no link and waits for no FIFO, since commands can write the folder.
func (c *call) openShm(arg int) error {
	file, ok := c.shm(arg)
	if !ok {
		return errProceed
	}
	flags := c.int(arg + 1)
	fd, err := unix.Open(file, flags&(unix.O_CREAT|unix.O_EXCL|unix.O_TRUNC)|unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return c.give(fd, -1, flags)
}

func (c *call) linkShm(fromArg, toArg int) error {
	if from, ok := c.shm(fromArg); ok {
		if to, ok := c.shm(toArg); ok {
			return unix.Link(from, to)
		}
	}
	return errProceed
}

func (c *call) unlinkShm(arg int) error {
	if file, ok := c.shm(arg); ok {
		return unix.Unlink(file)
	}
	return errProceed
}

// info returns a line's value from what /proc tells of the caller's descriptor.
func (c *call) info(fd int, label string) string {
	text, _ := os.ReadFile(c.proc("fdinfo/" + strconv.Itoa(fd)))
	_, rest, _ := strings.Cut(string(text), "\n"+label+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// openTerminal opens the other side of a terminal that the caller has made. It is
// in /dev/pts, which Landlock cannot grant without the user's own terminals.
func (c *call) openTerminal() error {
	index := c.info(c.int(0), "tty-index")
	if index == "" {
		return unix.ENOTTY
	}
	fd, err := unix.Open("/dev/pts/"+index, c.int(2)&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// The number cannot pass to another terminal while we hold this one.
	if c.info(c.int(0), "tty-index") != index {
		return unix.EIO
	}
	return c.give(fd, -1, c.int(2))
}
