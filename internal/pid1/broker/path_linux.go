//go:build amd64 || arm64

package broker

import (
	"cmp"
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/keep"
)

const maxLinks = 40 // as in the kernel

// A target is a call's file, held open with O_PATH, or the reason why not.
type target struct {
	fd  int
	err error
}

// name leads to the very file that was opened, even if that is a link.
func (t target) name() string { return "/proc/self/fd/" + strconv.Itoa(t.fd) }

func (t target) close() {
	if t.err == nil && t.fd >= 0 {
		_ = unix.Close(t.fd)
	}
}

func openPath(dir int, name string, flags int) target {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	return target{fd, err}
}

func (c *call) proc(name string) string { return "/proc/" + strconv.Itoa(int(c.TID)) + "/" + name }

func (c *call) descriptor(arg int) target { return c.theirs(c.int(arg)) }

func (c *call) theirs(fd int) target {
	name := "/fd/" + strconv.Itoa(fd)
	if fd == unix.AT_FDCWD {
		name = "/cwd"
	}
	t := openPath(c.Table.FD, strconv.Itoa(int(c.TID))+name, 0)
	if errors.Is(t.err, unix.EACCES) && fd >= 0 { // it has made itself non-dumpable
		t.fd, t.err = c.borrow(fd)
	} else if errors.Is(t.err, unix.ENOENT) {
		t.err = unix.EBADF
	}
	return t
}

// borrow returns a copy of one of the caller's descriptors.
func (c *call) borrow(fd int) (int, error) {
	pidfd, err := unix.PidfdOpen(int(c.TID), unix.PIDFD_THREAD)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.9, only a process has a pidfd
		pidfd, err = unix.PidfdOpen(c.Table.Leader(int(c.TID)), 0)
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(pidfd)
	return unix.PidfdGetfd(pidfd, fd, 0)
}

// start returns the folder at which the caller's path begins.
func (c *call) start(dir int, name string) target {
	switch {
	case !strings.HasPrefix(name, "/"):
		return c.theirs(dir)
	case c.Runtime: // each of its processes has a root of its own
		return openPath(c.Table.FD, strconv.Itoa(int(c.TID))+"/root", 0)
	}
	return target{fd: unix.AT_FDCWD}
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
	switch {
	case flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		return target{err: unix.EINVAL}
	case name == "" && flags&unix.AT_EMPTY_PATH != 0:
		return c.theirs(dir)
	case name == "":
		return target{err: unix.ENOENT}
	}
	return c.walk(c.start(dir, name), name, flags&unix.AT_SYMLINK_NOFOLLOW == 0)
}

// walk follows a path as the caller would, and closes from. The kernel follows no link for it,
// since /proc/self and what leads there, such as /dev/stdout, would mean this process.
func (c *call) walk(from target, name string, followLast bool) target {
	if c.Runtime {
		name = "./" + name
	}
	if from.err != nil {
		return from
	}
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if !followLast {
		how.Flags |= unix.O_NOFOLLOW
	}
	if fd, err := unix.Openat2(from.fd, name, &how); !errors.Is(err, unix.ELOOP) {
		from.close()
		return target{fd, err}
	}
	at := from
	for links := 0; at.err == nil && name != ""; {
		part, rest, more := strings.Cut(name, "/")
		if more && strings.Trim(rest, "/") == "" {
			rest = "." // it must be a folder
		}
		next, link := openPath(at.fd, cmp.Or(part, "/"), unix.O_NOFOLLOW), ""
		if name = strings.TrimLeft(rest, "/"); next.err == nil && (more || followLast) {
			link, _ = journal.ReadLink(next.fd, "")
		}
		if link != "" {
			next.close()
			if links++; links > maxLinks {
				next = target{err: unix.ELOOP}
			} else if link, next = c.readLink(at, part, link); link != "" {
				if name != "" {
					link += "/"
				}
				name = link + name
				continue
			}
		}
		at.close()
		at = next
	}
	return at
}

// readLink returns what a link holds for the caller or, for one of the kernel's own, the file that it stands for.
func (c *call) readLink(dir target, name, link string) (string, target) {
	var fs unix.Statfs_t
	if unix.Fstatfs(dir.fd, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return link, target{}
	}
	seen, _ := journal.ReadLink(unix.AT_FDCWD, dir.name())
	switch owner, _, _ := strings.Cut(strings.TrimPrefix(seen, "/proc/"), "/"); {
	case c.Runtime: // its file server has a /proc of its own, and opens its files again from there
	case name == "self" || name == "thread-self":
		return strconv.Itoa(int(c.TID)), target{}
	case seen == "/proc":
		return link, target{}
	case unix.Faccessat(c.Table.FD, strconv.Itoa(int(c.TID))+"/task/"+owner, unix.F_OK, 0) != nil || owner == "":
		return "", target{err: unix.EACCES} // another process's, which may be this one
	}
	return "", openPath(dir.fd, name, 0)
}

// placeOf returns the folder that holds the last part of a path, and that part. With follow, it is no link.
// A link of the kernel's gives the file itself, with no name. The caller closes the descriptor.
func (c *call) placeOf(dir, arg int, follow bool) (keep.Place, error) {
	name, err := c.text(arg)
	if err != nil {
		return keep.Place{}, err
	}
	return c.placeNamed(dir, name, follow)
}

func (c *call) placeNamed(dir int, name string, follow bool) (keep.Place, error) {
	from := c.start(dir, name)
	for range maxLinks + 1 {
		parent, last := path.Split(strings.TrimRight(name, "/"))
		if last == "" || last == "." || last == ".." { // no such call can change anything
			from.close()
			return keep.Place{}, errProceed
		}
		if last = name[len(parent):]; parent != "" {
			from = c.walk(from, parent, true)
		}
		if from.err != nil || !follow {
			return keep.Place{FD: from.fd, Name: last}, from.err
		}
		link, err := journal.ReadLink(from.fd, last)
		if err != nil {
			return keep.Place{FD: from.fd, Name: last}, nil //nolint:nilerr // it is no link
		}
		var file target
		if name, file = c.readLink(from, last, link); name == "" {
			from.close()
			return keep.Place{FD: file.fd}, file.err
		}
	}
	from.close()
	return keep.Place{}, unix.ELOOP
}
