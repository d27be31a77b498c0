package journal

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Look returns what lies at a name in a folder, and whether something is mounted there. flags are statx's.
func Look(dir int, name string, flags int) (s State, mounted bool, err error) {
	var st unix.Statx_t
	if err := unix.Statx(dir, name, flags|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st); errors.Is(err, unix.ENOENT) {
		return s, false, nil
	} else if err != nil {
		return s, false, err
	}
	nanoseconds := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	s = State{ID: ID{Device: unix.Mkdev(st.Dev_major, st.Dev_minor), Inode: st.Ino}, Mode: uint32(st.Mode), Links: st.Nlink, Modified: nanoseconds(st.Mtime), Size: int64(st.Size)}
	if st.Mask&unix.STATX_BTIME != 0 {
		s.Born = nanoseconds(st.Btime)
	}
	if s.Type() == Symlink && flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		s.Target, err = ReadLink(dir, name)
	}
	return s, st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, err
}

// ReadLink returns what a link in a folder holds.
func ReadLink(dir int, name string) (string, error) {
	var short [256]byte
	buffer := short[:]
	n, err := unix.Readlinkat(dir, name, buffer)
	if n == len(buffer) {
		buffer = make([]byte, unix.PathMax)
		n, err = unix.Readlinkat(dir, name, buffer)
	}
	return string(buffer[:max(n, 0)]), err
}
