package secretfile

import (
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Stamp changes whenever its file does, once it has settled.
type Stamp struct {
	kind                    uint32
	device, inode           uint64
	size, modified, changed int64 // times are in nanoseconds
}

// StampOf does not follow a link at the end of path.
func StampOf(path string) (Stamp, error) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		return Stamp{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return Stamp{kind: st.Mode & unix.S_IFMT, device: st.Dev, inode: st.Ino, size: st.Size, modified: st.Mtim.Nano(), changed: st.Ctim.Nano()}, nil
}

// SettledAt reports whether a change after now is sure to alter the stamp. File
// times advance by the kernel's tick, or by whole seconds on some filesystems.
func (s Stamp) SettledAt(now time.Time) bool {
	tick := 50 * time.Millisecond
	if s.changed%int64(time.Second) == 0 {
		tick = 3 * time.Second
	}
	return now.Sub(time.Unix(0, s.changed)) > tick
}

// isOurs reports whether a sandbox, as the owner, could open up a folder.
func isOurs(path string) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && int(st.Uid) == os.Geteuid()
}

// identify names a file so that an edit in place keeps the name and a
// replacement does not. Inode numbers are reused at once, hence the birth time.
func identify(path string) (string, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		plain, err := StampOf(path)
		return fmt.Sprint(plain.inode), err
	}
	if st.Mask&unix.STATX_BTIME == 0 {
		return fmt.Sprint(st.Ino), nil
	}
	return fmt.Sprintf("%d@%d.%09d", st.Ino, st.Btime.Sec, st.Btime.Nsec), nil
}
