package broker

import "golang.org/x/sys/unix"

// handleLegacy answers the older spellings, which arm64 never had.
func (c *call) handleLegacy() error {
	switch c.Number {
	case unix.SYS_CHMOD:
		return c.change(c.path(unix.AT_FDCWD, 0, 0), chmod(c.int(1)))
	case unix.SYS_CHOWN:
		return c.change(c.path(unix.AT_FDCWD, 0, 0), chown(c.int(1), c.int(2)))
	case unix.SYS_LCHOWN:
		return c.change(c.path(unix.AT_FDCWD, 0, unix.AT_SYMLINK_NOFOLLOW), chown(c.int(1), c.int(2)))
	case unix.SYS_OPEN:
		return c.openShm(0)
	case unix.SYS_LINK:
		return c.linkShm(0, 1)
	case unix.SYS_UNLINK:
		return c.unlinkShm(0)
	default:
		return unix.ENOSYS
	}
}
