package fileops

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/keep"
)

// A changer makes a request's changes: through the keeper if there is one, as a command's are made.
type changer struct {
	keeper *keep.Keeper
	caller keep.Caller
	// owner, unless nil, is given the files and folders that it makes.
	owner *owner
	// watched says that a watch may be there to see them.
	watched bool
}

// open opens a file that exists.
func (c changer) open(dir int, name string, flags int) (int, error) {
	if c.keeper == nil || flags&unix.O_ACCMODE == unix.O_RDONLY {
		return openat(dir, name, flags, 0)
	}
	fd, _, err := c.keeper.Open(c.caller, keep.Place{FD: dir, Name: name}, flags, 0, nil)
	if errors.Is(err, keep.ErrFIFO) {
		err = unix.ENXIO
	}
	return fd, err
}

// put has place give a draft its place.
func (c changer) put(draft, dir int, name string, place func() error) error {
	do := func() error {
		err := c.owner.take(draft, "")
		if err == nil {
			err = place()
		}
		if err == nil && c.watched {
			// The content was written while the file had no name. A new time of change alone counts as a write.
			_ = unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, unix.AT_SYMLINK_NOFOLLOW)
		}
		return err
	}
	if c.keeper == nil {
		return do()
	}
	return c.keeper.Put(c.caller, draft, keep.Place{FD: dir, Name: name}, do)
}

func (c changer) mkdir(dir int, name string) error {
	do := func() error {
		if err := unix.Mkdirat(dir, name, 0o777); err != nil {
			return err
		}
		return c.owner.take(dir, name)
	}
	if c.keeper == nil {
		return do()
	}
	return c.keeper.Make(c.caller, keep.Place{FD: dir, Name: name}, journal.State{Mode: journal.Folder}, do)
}

func (c changer) remove(dir int, name string, flags int) error {
	if c.keeper == nil {
		return unix.Unlinkat(dir, name, flags)
	}
	return c.keeper.Remove(c.caller, keep.Place{FD: dir, Name: name}, flags)
}

func (c changer) symlink(target string, dir int, name string) error {
	do := func() error { return unix.Symlinkat(target, dir, name) }
	if c.keeper == nil {
		return do()
	}
	return c.keeper.Make(c.caller, keep.Place{FD: dir, Name: name}, journal.State{Mode: journal.Symlink, Target: target}, do)
}

func (c changer) chmod(dir int, name string, mode uint32) error {
	fd, err := openat(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	do := func() error { return unix.Fchmod(fd, mode&0o777) }
	if c.keeper == nil {
		return do()
	}
	return c.keeper.Chmod(c.caller, fd, do)
}

func (c changer) rename(fromDir int, from string, toDir int, to string) error {
	if c.keeper == nil {
		return unix.Renameat(fromDir, from, toDir, to)
	}
	return c.keeper.Rename(c.caller, keep.Place{FD: fromDir, Name: from}, keep.Place{FD: toDir, Name: to}, 0)
}
