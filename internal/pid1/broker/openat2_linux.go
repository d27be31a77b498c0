//go:build amd64 || arm64

package broker

import (
	"cmp"
	"errors"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/keep"
)

// openat2 is held whatever its flags, which lie in memory. If they change once it is let through, Landlock refuses a write.
func (c *call) openat2() error {
	var how unix.OpenHow
	if c.Args[3] < unix.SizeofOpenHow || c.bytes(2, unsafe.Slice((*byte)(unsafe.Pointer(&how)), unix.SizeofOpenHow)) != nil {
		return errProceed
	}
	flags, mode := int(how.Flags), int(how.Mode)
	// The kernel checks the flags before it finds the name empty.
	if _, err := unix.Openat2(-1, "", &how); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EBADF) {
		return err
	}
	switch {
	case flags&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) == 0:
		return errProceed
	case c.Runtime:
		return c.checkMountPoint(flags)
	case flags&unix.O_ACCMODE == unix.O_ACCMODE:
		return unix.EACCES
	case mode&unix.S_ISUID != 0:
		return unix.EPERM
	case how.Resolve == 0:
		return c.open(c.int(0), 1, flags, mode)
	}
	name, err := c.text(1)
	if err != nil {
		return c.unresolved(err)
	}
	from := c.theirs(c.int(0))
	if from.err != nil {
		return c.unresolved(from.err)
	}
	defer from.close()
	// The kernel's own links would mean this process.
	find := func(name string, flags int) target {
		fd, err := unix.Openat2(from.fd, name, &unix.OpenHow{Flags: uint64(flags | unix.O_PATH | unix.O_CLOEXEC), Resolve: how.Resolve | unix.RESOLVE_NO_MAGICLINKS})
		return target{fd, err}
	}
	if flags&tmpFile != 0 {
		return c.openUnnamed(find(name, unix.O_DIRECTORY), flags, mode)
	}
	lookup := flags & (unix.O_NOFOLLOW | unix.O_DIRECTORY)
	if flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL {
		lookup |= unix.O_NOFOLLOW
	}
	for range maxLinks {
		file := find(name, lookup)
		if file.err == nil { // O_NOFOLLOW would refuse the link in /proc by which it is opened again
			return c.openAt(keep.Place{FD: file.fd}, flags&^unix.O_NOFOLLOW, mode)
		}
		parent, last := path.Split(name)
		if !errors.Is(file.err, unix.ENOENT) || flags&unix.O_CREAT == 0 || last == "" {
			return file.err
		}
		dir := find(cmp.Or(parent, "."), unix.O_DIRECTORY)
		if dir.err != nil {
			return dir.err
		}
		if name, err = journal.ReadLink(dir.fd, last); err != nil { // it is no link that leads nowhere yet
			return c.openAt(keep.Place{FD: dir.fd, Name: last}, flags, mode)
		}
		if dir.close(); !path.IsAbs(name) {
			name = parent + name
		}
	}
	return unix.ELOOP
}

// checkMountPoint answers a runtime's openat2 that would write. gVisor makes one, to create a file to
// mount on, and the stage has each of those already. So no such call needs to succeed.
func (c *call) checkMountPoint(flags int) error {
	file := c.path(c.int(0), 1, unix.AT_SYMLINK_NOFOLLOW)
	defer file.close()
	if file.err == nil && flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL {
		return unix.EEXIST
	}
	return unix.ENOSYS
}
