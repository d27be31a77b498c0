package pid1

import (
	"errors"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// layer mounts an overlay of a read-only tree. Its changes lie in the private tmpfs.
func (b *builder) layer(m wire.Mount, tree int) (int, error) {
	b.files++
	dir := path.Join(scratchDir, "layer"+strconv.Itoa(b.files))
	lower, upper, work := dir+"/lower", dir+"/upper", dir+"/work"
	// An overlay takes only layers that are attached.
	err := errors.Join(unix.Mkdir(dir, 0o700), unix.Mkdir(lower, 0o700), unix.Mkdir(upper, 0o700), unix.Mkdir(work, 0o700),
		unix.MoveMount(tree, "", unix.AT_FDCWD, lower, unix.MOVE_MOUNT_F_EMPTY_PATH))
	if err != nil {
		return -1, err
	}
	attributes := unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	if m.NoExec {
		attributes = sealed
	}
	fd, err := newFilesystem("overlay", attributes, "lowerdir", lower, "upperdir", upper, "workdir", work, "userxattr", "")
	if err != nil { // it is only a cache, so where the kernel has no overlay for us, it starts empty
		if fd, err = CopyTree(upper); err == nil {
			err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: uint64(attributes)})
		}
	}
	return fd, err
}
