//go:build amd64 || arm64

package broker

import (
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
)

// place returns where a target lies, and whether commands may write there.
// They can move a file only between such places, so the answer holds.
func (c *call) place(t target) (place string, writable bool) {
	place, _ = os.Readlink(t.name())
	return place, hostfs.WithinAny(place, c.Landlock.Writable)
}

// change acts on a file that commands may write, or on a pipe or socket that has no name.
func (c *call) change(t target, act func(target) error) error {
	if t.err != nil {
		return t.err
	}
	defer unix.Close(t.fd)
	if c.Landlock == nil {
		return act(t) // the mounts say what may change
	}
	if place, writable := c.place(t); !writable && !strings.HasPrefix(place, "pipe:") && !strings.HasPrefix(place, "socket:") {
		return unix.EACCES
	}
	// While the call still waits, what we read was its own thread's.
	if !c.isHeld() {
		return unix.ESRCH
	}
	return act(t)
}

// chmod keeps set-user-ID bits off the host's files. Only with an image does the first filter let those come this far.
func (c *call) chmod(t target, mode int) error {
	if t.err == nil && uint32(mode)&c.Barred != 0 && c.Keeper.OnHost(t.fd) {
		t.close()
		return unix.EPERM
	}
	return c.changeMode(t, func(t target) error { return unix.Fchmodat(unix.AT_FDCWD, t.name(), uint32(mode), 0) })
}

// changeMode never leaves a call to the kernel, since Landlock covers no mode, time or attribute.
func (c *call) changeMode(t target, act func(target) error) error {
	return c.change(t, func(t target) error {
		return c.elsewhere(c.Keeper.Chmod(c.caller(!c.Runtime), t.fd, func() error { return act(t) }))
	})
}

// chown gives no file to another of the user's groups, which a set-group-ID program would lend to every account.
// Programs that run as root count on it, as tar does. For them it succeeds, and the file stays the sandbox's.
// Only an image's own files get other owners, where it has them.
func (c *call) chown(user, group int) func(target) error {
	return func(t target) error {
		if c.Users && !c.Keeper.OnHost(t.fd) {
			return unix.Fchownat(t.fd, "", user, group, unix.AT_EMPTY_PATH)
		}
		var stat unix.Stat_t
		foreign := user != -1 && user != int(int32(unix.Geteuid())) ||
			group != -1 && group != int(int32(unix.Getegid())) && (unix.Fstat(t.fd, &stat) != nil || stat.Gid != uint32(group))
		if foreign && (unix.Geteuid() != 0 || c.isStranger()) {
			return unix.EPERM
		} else if foreign {
			user, group = -1, -1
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
	if c.Args[1] > limit.Cur {
		return unix.EFBIG
	}
	return c.elsewhere(c.Keeper.Truncate(c.caller(!c.Runtime), t.fd, func() error { return unix.Truncate(t.name(), int64(c.Args[1])) }))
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
