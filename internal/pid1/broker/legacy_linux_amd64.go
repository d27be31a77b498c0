package broker

import "golang.org/x/sys/unix"

// handleLegacy answers the older spellings, which arm64 never had.
func (c *call) handleLegacy() error {
	const cwd = unix.AT_FDCWD
	switch c.Number {
	case unix.SYS_OPEN:
		return c.open(cwd, 0, c.int(1), c.int(2))
	case unix.SYS_CREAT:
		return c.open(cwd, 0, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, c.int(1))
	case unix.SYS_MKDIR:
		return c.mkdir(cwd, 0, c.int(1))
	case unix.SYS_MKNOD:
		return c.mknod(cwd, 0, c.int(1), c.int(2))
	case unix.SYS_SYMLINK:
		return c.symlink(0, cwd, 1)
	case unix.SYS_UNLINK:
		return c.unlink(cwd, 0, 0)
	case unix.SYS_RMDIR:
		return c.unlink(cwd, 0, unix.AT_REMOVEDIR)
	case unix.SYS_RENAME:
		return c.rename(cwd, 0, cwd, 1, 0)
	case unix.SYS_LINK:
		return c.link(cwd, 0, cwd, 1, 0)
	case unix.SYS_CHMOD:
		return c.chmod(c.path(cwd, 0, 0), c.int(1))
	case unix.SYS_CHOWN:
		return c.change(c.path(cwd, 0, 0), c.chown(c.int(1), c.int(2)))
	case unix.SYS_LCHOWN:
		return c.change(c.path(cwd, 0, unix.AT_SYMLINK_NOFOLLOW), c.chown(c.int(1), c.int(2)))
	default:
		return unix.ENOSYS
	}
}
