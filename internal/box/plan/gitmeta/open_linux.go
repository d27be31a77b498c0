package gitmeta

import (
	"os"

	"golang.org/x/sys/unix"
)

// openDirect opens path for reading without following a link at any level, and
// without waiting for a FIFO's writer.
func openDirect(path string) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOFOLLOW | unix.O_NOCTTY | unix.O_CLOEXEC
	for {
		fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if err == unix.ENOSYS {
			// Without openat2, the caller's own walk of the path has to do.
			fd, err = unix.Open(path, flags, 0)
		}
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if err != unix.EINTR {
			return nil, err
		}
	}
}
