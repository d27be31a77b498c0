//go:build amd64 || arm64

package pid1

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/fileops"
)

const (
	sealed = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC
	// scratchDir holds the private tmpfs while its folders are handed out.
	scratchDir = ".mitten/scratch"
)

// More paths for the supervisor's guards, beside those in wire.
const (
	// MaskBlank is an empty file that anyone may read. The file tools know it by its time.
	MaskBlank = "/.mitten/mask/blank"
	// DraftDir is a mount point in a folder that no command can enter.
	DraftDir = lockedDir + "/draft"

	lockedDir = "/.mitten/mask/locked"
)

// Parts of /proc that describe or steer the host, and that no namespace separates.
var (
	maskedInProc = []string{
		"acpi", "asound", "kallsyms", "kcore", "key-users", "keys", "kmsg", "latency_stats",
		"sched_debug", "scsi", "sysrq-trigger", "timer_list",
	}
	readOnlyInProc = []string{"bus", "fs", "irq", "sys"}
)

// A builder assembles the new root, by descriptor throughout, so that a link
// swapped in from a writable folder cannot redirect a mount.
type builder struct {
	root      int
	trees     []int
	scaffolds []int
	files     int
}

func buildRoot(c *wire.Setup, trees []int) error {
	defer wire.CloseAll(trees)
	defer unix.Umask(unix.Umask(0))
	if err := unix.Sethostname([]byte("mitten")); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	b := &builder{trees: trees}
	mounts := c.Mounts
	if len(mounts) > 0 && mounts[0].Kind == wire.ImageRoot && mounts[0].Target == "/" {
		if err := b.beginImage(mounts[0]); err != nil {
			return fmt.Errorf("mount the image: %w", err)
		}
		mounts = mounts[1:]
	} else if err := b.begin(); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	if err := makeOwnFiles(c); err != nil {
		return fmt.Errorf("fill /.mitten: %w", err)
	}
	// /proc is among these: the kernel refuses a new one unless a fully visible
	// one still exists, so it must come before the old root goes.
	for _, m := range mounts {
		if err := b.add(m); err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	if err := b.finish(); err != nil {
		return fmt.Errorf("change root: %w", err)
	}
	return nil
}

// begin stacks an empty root on the old one. Absolute paths still start in the
// old root, and relative ones start in the new.
func (b *builder) begin() (err error) {
	if b.root, err = newFilesystem("tmpfs", sealed, "mode", "755"); err != nil {
		return err
	}
	b.scaffolds = append(b.scaffolds, b.root)
	if err := unix.MoveMount(b.root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	if err := unix.Fchdir(b.root); err != nil {
		return err
	}
	return unix.Mkdir(".mitten", 0o755)
}

// makeOwnFiles makes the masks and the private tmpfs.
func makeOwnFiles(c *wire.Setup) error {
	for _, dir := range []string{scratchDir, ".mitten/mask", wire.MaskEmpty[1:]} {
		if err := unix.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	for _, dir := range []string{wire.MaskFolder, lockedDir, DraftDir} {
		if err := unix.Mkdir(dir[1:], 0); err != nil {
			return err
		}
	}
	hidden := unix.Timespec{Sec: fileops.HiddenTime}
	if err := errors.Join(
		unix.Mknod(wire.MaskFile[1:], unix.S_IFREG, 0),
		unix.Mknod(MaskBlank[1:], unix.S_IFREG|0o444, 0),
		unix.UtimesNano(MaskBlank[1:], []unix.Timespec{hidden, hidden}),
	); err != nil {
		return err
	}
	if c.Image != nil {
		if err := hardenMasks(); err != nil {
			return err
		}
	}
	options := "mode=755"
	if scratchSize := c.ScratchSize; scratchSize > 0 { // each inode takes about 1KiB of memory that size does not count
		options += fmt.Sprintf(",size=%d,nr_inodes=%d", scratchSize, scratchSize>>13+64)
	}
	return unix.Mount("tmpfs", scratchDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}

func (b *builder) add(m wire.Mount) error {
	if m.Kind == wire.Link {
		return b.link(m)
	}
	source, err := b.source(m)
	if err != nil {
		return err
	}
	if m.Kind == wire.Scaffold {
		b.scaffolds = append(b.scaffolds, source)
	} else if m.Tree == 0 {
		defer unix.Close(source)
	}
	if m.Layered {
		if source, err = b.layer(m, source); err != nil {
			return err
		}
		defer unix.Close(source)
	}
	target, err := b.mountPoint(m, isFolder(source))
	if err != nil {
		return err
	}
	defer unix.Close(target)
	if err := unix.MoveMount(source, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return err
	}
	if m.Kind == wire.Proc {
		return maskProc(source)
	}
	return nil
}

// source returns a detached mount with its final attributes.
func (b *builder) source(m wire.Mount) (fd int, err error) {
	switch m.Kind {
	case wire.Scaffold:
		if m.Plain {
			return newFilesystem("tmpfs", 0, "mode", "755")
		}
		return newFilesystem("tmpfs", sealed, "mode", "755")
	case wire.Proc, wire.WholeProc:
		return newFilesystem("proc", sealed)
	case wire.Devpts:
		return newFilesystem("devpts", sealed&^unix.MOUNT_ATTR_NODEV, "ptmxmode", "666", "mode", "600", "max", "256")
	case wire.Scratch:
		dir := path.Join(scratchDir, m.Source)
		if err := unix.Mkdir(dir, 0o1777); err != nil {
			return -1, err
		}
		fd, err = CopyTree(dir)
	case wire.File:
		b.files++
		name := ".mitten/mask/" + strconv.Itoa(b.files)
		if err := os.WriteFile(name, append([]byte(m.Source), m.Data...), 0o444); err != nil {
			return -1, err
		}
		fd, err = CopyTree(name)
	case wire.Bind, wire.ImageRoot:
		if m.Tree > 0 {
			fd = b.trees[m.Tree-1]
		} else {
			fd, err = CopyTree(m.Source)
		}
	default:
		err = fmt.Errorf("unknown kind %q", m.Kind)
	}
	if err != nil {
		return -1, err
	}
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	if !m.Writable {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if m.NoExec {
		attributes.Attr_set |= unix.MOUNT_ATTR_NOEXEC
	}
	if !m.Devices {
		attributes.Attr_set |= unix.MOUNT_ATTR_NODEV
	}
	return fd, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes)
}

func (b *builder) mountPoint(m wire.Mount, folder bool) (int, error) {
	if !m.Own {
		return openLinkFree(b.root, m.Target[1:], unix.O_NOFOLLOW)
	}
	if folder {
		return b.makePath(m.Target, unix.S_IFDIR)
	}
	return b.makePath(m.Target, unix.S_IFREG)
}

// makePath opens a path of the new root, and makes what is missing of it.
func (b *builder) makePath(target string, kind uint32) (int, error) {
	parent, name := path.Split(target)
	dir, err := openLinkFree(b.root, "."+parent, unix.O_DIRECTORY)
	if err != nil && len(parent) > 1 {
		dir, err = b.makePath(path.Clean(parent), unix.S_IFDIR)
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	return makeEntry(dir, cmp.Or(name, "."), kind)
}

// makeEntry opens a file or folder, or makes it. The home folder lasts between
// sandboxes, so an earlier one may have left something else in the way, and a
// sibling may be making the same entry.
func makeEntry(dir int, name string, kind uint32) (fd int, err error) {
	for range 5 {
		var stat unix.Stat_t
		fd, err = unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		switch {
		case err == nil && unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == kind:
			return fd, nil
		case err == nil:
			_ = unix.Close(fd)
			err = moveAside(dir, name)
		case errors.Is(err, unix.ENOENT) && kind == unix.S_IFDIR:
			err = unix.Mkdirat(dir, name, 0o755)
		case errors.Is(err, unix.ENOENT):
			err = unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
		}
	}
	return -1, cmp.Or[error](err, unix.EEXIST)
}

func moveAside(dir int, name string) error {
	if err := unix.Unlinkat(dir, name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	return unix.Renameat(dir, name, dir, name+".moved-"+strconv.FormatUint(stat.Ino, 10))
}

func (b *builder) link(m wire.Mount) error {
	dir, err := b.makePath(path.Dir(m.Target), unix.S_IFDIR)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	name, buffer := path.Base(m.Target), make([]byte, len(m.Source)+1)
	for range 3 {
		if err = unix.Symlinkat(m.Source, dir, name); !errors.Is(err, unix.EEXIST) {
			break
		}
		if n, err := unix.Readlinkat(dir, name, buffer); err == nil && string(buffer[:n]) == m.Source {
			return nil
		}
		_ = moveAside(dir, name) // a failure shows in the next round
	}
	return err
}

func maskProc(proc int) error {
	cover := func(name string) error {
		target, err := openLinkFree(proc, name, 0)
		if errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return err
		}
		defer unix.Close(target)
		var fd int
		switch {
		case slices.Contains(readOnlyInProc, name):
			fd, err = copyOpenTree(target)
		case isFolder(target):
			fd, err = CopyTree(wire.MaskEmpty[1:])
		default:
			fd, err = CopyTree(wire.MaskFile[1:])
		}
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if err := setReadOnly(fd); err != nil {
			return err
		}
		return unix.MoveMount(fd, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	}
	for _, name := range slices.Concat(maskedInProc, readOnlyInProc) {
		if err := cover(name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// finish pivots into the new root. Unlike chroot, that leaves no way back.
func (b *builder) finish() error {
	defer wire.CloseAll(b.scaffolds)
	if err := unix.Unmount(scratchDir, unix.MNT_DETACH); err != nil {
		return err
	}
	if err := unix.Rmdir(scratchDir); err != nil {
		return err
	}
	for _, fd := range b.scaffolds {
		if err := setReadOnly(fd); err != nil {
			return err
		}
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}
