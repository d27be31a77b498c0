package keep

import (
	"crypto/rand"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/journal"
)

func onOverlay(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC
}

// findLasting is find for a file that will outlast the change. An overlay would give it a new identity by copying
// it up, and history would take it for another. So that is brought about first, by a change that changes nothing.
func (x *change) findLasting(at Place) (file, error) {
	f, err := x.find(at)
	setID := f.state.Type() != journal.Folder && f.state.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 // which that change would clear
	if err != nil || f.path == "" || f.state.Type() == 0 || setID || !onOverlay(at.FD) {
		return f, err
	}
	if err := unix.Fchownat(f.dir, f.name, -1, -1, f.flags); err != nil {
		return f, nil //nolint:nilerr // the change will fail likewise
	}
	return x.find(at)
}

// maxLifted bounds the depth of a lift, each level of which holds two descriptors.
const maxLifted = 200

// lift makes a folder of an overlay movable, which one that a lower layer has is not. It moves what that holds to
// a new folder, and puts this in its place. After a failure all is where it was.
func lift(parent int, name string, depth int) error {
	spare := ".mitten-lift-" + rand.Text()
	if err := unix.Renameat(parent, name, parent, spare); err == nil {
		return unix.Renameat(parent, spare, parent, name)
	} else if !errors.Is(err, unix.EXDEV) || depth > maxLifted {
		return err
	}
	from, err := openFolder(parent, name)
	if err != nil {
		return err
	}
	defer from.Close()
	var was unix.Stat_t
	if err := errors.Join(unix.Fstat(int(from.Fd()), &was), unix.Mkdirat(parent, spare, 0o700)); err != nil {
		return err
	}
	defer func() { _ = unix.Unlinkat(parent, spare, unix.AT_REMOVEDIR) }() // it is there only after a failure
	to, err := openFolder(parent, spare)
	if err != nil {
		return err
	}
	defer to.Close()
	fd := int(to.Fd())
	if err = errors.Join(unix.Fchown(fd, int(was.Uid), int(was.Gid)), moveAll(from, to, depth)); err == nil {
		_, _ = unix.Fchmod(fd, was.Mode&0o7777), unix.UtimesNanoAt(parent, spare, []unix.Timespec{was.Atim, was.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
		err = unix.Renameat(parent, spare, parent, name)
	}
	if err != nil {
		return errors.Join(err, moveAll(to, from, depth))
	}
	return nil
}

func openFolder(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func moveAll(from, to *os.File, depth int) error {
	names, err := from.Readdirnames(0)
	for _, name := range names {
		if err != nil {
			break
		}
		move := func() error { return unix.Renameat(int(from.Fd()), name, int(to.Fd()), name) }
		if err = move(); errors.Is(err, unix.EXDEV) {
			if err = lift(int(from.Fd()), name, depth+1); err == nil {
				err = move()
			}
		}
	}
	return err
}

// needsLift reports whether a rename within a volume moves a folder that a lower layer has. Once copied up, that has one link.
func needsLift(source, target file) bool {
	inVolume := source.root.Kind == wire.Served || source.root.Own
	if source.state.Type() != journal.Folder || source.root != target.root || !inVolume || !onOverlay(source.dir) {
		return false
	}
	_ = unix.Fchownat(source.dir, source.name, -1, -1, source.flags) // or else the rename fails too
	state, _, err := journal.Look(source.dir, source.name, source.flags)
	return err == nil && state.Links == 1
}
