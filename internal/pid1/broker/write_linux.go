//go:build amd64 || arm64

package broker

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/keep"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// handleWrite answers the calls that change a file. Each takes the number of a path's argument, after its folder.
func (c *call) handleWrite() error {
	switch c.Number {
	case unix.SYS_OPENAT:
		return c.open(c.int(0), 1, c.int(2), c.int(3))
	case unix.SYS_OPENAT2:
		return c.openat2()
	case unix.SYS_MKDIRAT:
		return c.mkdir(c.int(0), 1, c.int(2))
	case unix.SYS_MKNODAT:
		return c.mknod(c.int(0), 1, c.int(2), c.int(3))
	case unix.SYS_SYMLINKAT:
		return c.symlink(0, c.int(1), 2)
	case unix.SYS_UNLINKAT:
		return c.unlink(c.int(0), 1, c.int(2))
	case unix.SYS_RENAMEAT:
		return c.rename(c.int(0), 1, c.int(2), 3, 0)
	case unix.SYS_RENAMEAT2:
		return c.rename(c.int(0), 1, c.int(2), 3, c.int(4))
	case unix.SYS_LINKAT:
		return c.link(c.int(0), 1, c.int(2), 3, c.int(4))
	case unix.SYS_BIND:
		return c.bind()
	case unix.SYS_FCHOWN:
		return c.change(c.descriptor(0), c.chown(c.int(1), c.int(2)))
	case unix.SYS_FCHOWNAT:
		return c.change(c.path(c.int(0), 1, c.int(4)), c.chown(c.int(2), c.int(3)))
	case unix.SYS_UTIMENSAT:
		if c.Args[1] == 0 {
			return c.changeMode(c.descriptor(0), c.setTimes)
		}
		return c.changeMode(c.path(c.int(0), 1, c.int(3)), c.setTimes)
	case unix.SYS_FCHMOD:
		return c.chmod(c.descriptor(0), c.int(1))
	case unix.SYS_FCHMODAT:
		return c.chmod(c.path(c.int(0), 1, 0), c.int(2))
	case unix.SYS_FCHMODAT2:
		return c.chmod(c.path(c.int(0), 1, c.int(3)), c.int(2))
	case unix.SYS_SETXATTR, unix.SYS_REMOVEXATTR:
		return c.changeMode(c.path(unix.AT_FDCWD, 0, 0), c.setAttribute)
	case unix.SYS_LSETXATTR, unix.SYS_LREMOVEXATTR:
		return c.changeMode(c.path(unix.AT_FDCWD, 0, unix.AT_SYMLINK_NOFOLLOW), c.setAttribute)
	case unix.SYS_FSETXATTR, unix.SYS_FREMOVEXATTR:
		return c.changeMode(c.descriptor(0), c.setAttribute)
	case unix.SYS_TRUNCATE:
		if int64(c.Args[1]) < 0 {
			return unix.EINVAL
		}
		return c.change(c.path(unix.AT_FDCWD, 0, 0), c.truncate)
	default:
		return c.handleLegacy()
	}
}

// mark says which command made the call. It is 0 for a runtime.
func (c *call) mark() uint64 {
	var limit unix.Rlimit
	if !c.Runtime {
		_ = unix.Prlimit(int(c.TID), procs.MarkLimit, nil, &limit) // it fails once the caller is dead
	}
	return limit.Max
}

func (c *call) caller(anywhere bool) keep.Caller {
	return keep.Caller{Mark: c.mark(), Waits: c.waits, Alive: c.isHeld, Anywhere: anywhere, Stranger: c.isStranger()}
}

// unresolved leaves a path that we cannot follow to the kernel, which knows the errno. Landlock refuses it if need be.
// A missing folder is not left to it: another thread may make that meanwhile, and Landlock would then refuse a good call.
func (c *call) unresolved(err error) error {
	if c.Runtime || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return err
	}
	return errProceed
}

// elsewhere leaves a change outside the roots to the kernel.
func (c *call) elsewhere(err error) error {
	if errors.Is(err, keep.ErrElsewhere) {
		return errProceed
	}
	return err
}

// outcome does so too for a path that is too long to tell.
func (c *call) outcome(err error) error {
	if errors.Is(err, unix.ENAMETOOLONG) {
		return c.unresolved(err)
	}
	return c.elsewhere(err)
}

// at makes a change at the place that a path names.
func (c *call) at(dir, arg int, change func(keep.Place) error) error {
	place, err := c.placeOf(dir, arg, false)
	if err != nil {
		return c.unresolved(err)
	}
	defer unix.Close(place.FD)
	return c.outcome(change(place))
}

// makeNode makes a folder, or a file that mknod can.
func (c *call) makeNode(dir, arg, mode int, what journal.State, do func(at keep.Place, mode uint32) error) error {
	mode = c.masked(mode)
	return c.make(dir, arg, what, func(at keep.Place) error {
		err := do(at, uint32(mode))
		if err == nil && c.worker.shares {
			made := openPath(at.FD, at.Name, unix.O_NOFOLLOW)
			defer made.close()
			c.unmask(made, mode)
		}
		return err
	})
}

func (c *call) make(dir, arg int, what journal.State, do func(keep.Place) error) error {
	return c.at(dir, arg, func(at keep.Place) error {
		return c.Keeper.Make(c.caller(false), at, what, func() error {
			if what.Type() != journal.Symlink {
				c.takeUmask()
			}
			return do(at)
		})
	})
}

func (c *call) mkdir(dir, arg, mode int) error {
	return c.makeNode(dir, arg, mode, journal.State{Mode: journal.Folder}, func(at keep.Place, mode uint32) error { return unix.Mkdirat(at.FD, at.Name, mode) })
}

func (c *call) mknod(dir, arg, mode, device int) error {
	if kind := mode & unix.S_IFMT; kind == unix.S_IFCHR || kind == unix.S_IFBLK {
		return unix.EPERM
	}
	return c.makeNode(dir, arg, mode, journal.State{Mode: uint32(mode)}, func(at keep.Place, mode uint32) error { return unix.Mknodat(at.FD, at.Name, mode, device) })
}

func (c *call) symlink(targetArg, dir, arg int) error {
	target, err := c.text(targetArg)
	if err != nil || target == "" {
		return c.unresolved(cmp.Or[error](err, unix.ENOENT))
	}
	return c.make(dir, arg, journal.State{Mode: journal.Symlink, Target: target}, func(at keep.Place) error { return unix.Symlinkat(target, at.FD, at.Name) })
}

func (c *call) unlink(dir, arg, flags int) error {
	if file, ok := c.shm(arg); ok && flags == 0 {
		return unix.Unlink(file)
	} else if flags&^unix.AT_REMOVEDIR != 0 {
		return unix.EINVAL
	}
	return c.at(dir, arg, func(at keep.Place) error { return c.Keeper.Remove(c.caller(false), at, flags) })
}

func (c *call) rename(fromDir, fromArg, toDir, toArg, flags int) error {
	if flags != 0 && flags != unix.RENAME_NOREPLACE && flags != unix.RENAME_EXCHANGE {
		return unix.EINVAL
	}
	return c.at(fromDir, fromArg, func(from keep.Place) error {
		return c.at(toDir, toArg, func(to keep.Place) error { return c.Keeper.Rename(c.caller(false), from, to, uint(flags)) })
	})
}

func (c *call) link(fromDir, fromArg, toDir, toArg, flags int) error {
	if from, ok := c.shm(fromArg); ok {
		if to, ok := c.shm(toArg); ok {
			return unix.Link(from, to)
		}
	}
	lookup := flags & unix.AT_EMPTY_PATH
	if flags&^(unix.AT_EMPTY_PATH|unix.AT_SYMLINK_FOLLOW) != 0 {
		return unix.EINVAL
	} else if flags&unix.AT_SYMLINK_FOLLOW == 0 {
		lookup |= unix.AT_SYMLINK_NOFOLLOW
	}
	from := c.path(fromDir, fromArg, lookup)
	if from.err != nil {
		return c.unresolved(from.err)
	}
	defer from.close()
	return c.at(toDir, toArg, func(to keep.Place) error {
		return c.Keeper.Link(c.caller(false), from.fd, to, func() error {
			return unix.Linkat(unix.AT_FDCWD, from.name(), to.FD, to.Name, unix.AT_SYMLINK_FOLLOW)
		})
	})
}

// bind notes a socket's file, and leaves the caller to make it. That replaces nothing, and nothing runs it.
func (c *call) bind() error {
	address := make([]byte, min(uint32(c.Args[2]), unix.SizeofSockaddrUnix))
	if len(address) < 3 || c.bytes(1, address) != nil || binary.NativeEndian.Uint16(address) != unix.AF_UNIX || address[2] == 0 {
		return errProceed
	}
	name, _, _ := bytes.Cut(address[2:], []byte{0})
	at, err := c.placeNamed(unix.AT_FDCWD, string(name), false)
	if err != nil {
		return errProceed
	}
	defer unix.Close(at.FD)
	err = c.Keeper.Make(c.caller(false), at, journal.State{Mode: journal.Socket}, func() error { return errProceed })
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.ENOSPC) {
		return err
	}
	return errProceed
}

// shm returns the private file that stands for the one in /dev/shm that an argument names, where there are no mounts.
func (c *call) shm(arg int) (file string, ok bool) {
	if c.Landlock == nil || c.Landlock.Shm == "" {
		return "", false
	}
	name, _ := c.text(arg)
	name, ok = strings.CutPrefix(name, "/dev/shm/")
	return c.Landlock.Shm + "/" + name, ok && name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}
