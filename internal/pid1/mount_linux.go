package pid1

import "golang.org/x/sys/unix"

// CopyTree returns a detached copy of the mounts at a path that holds no link.
func CopyTree(path string) (int, error) {
	fd, err := openLinkFree(unix.AT_FDCWD, path, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	return copyOpenTree(fd)
}

func copyOpenTree(fd int) (int, error) {
	return unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
}

func openLinkFree(dir int, path string, flags uint64) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// newFilesystem returns a detached mount of a new file system. Options come as keys and values in turn; a flag has an empty one.
func newFilesystem(kind string, attributes int, options ...string) (int, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	for ; len(options) > 0; options = options[2:] {
		if options[1] == "" {
			err = unix.FsconfigSetFlag(context, options[0])
		} else {
			err = unix.FsconfigSetString(context, options[0], options[1])
		}
		if err != nil {
			return -1, err
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes)
}

func setReadOnly(mount int) error {
	return unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func isFolder(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}
