package dotenv

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func stampOf(path string) (stamp, error) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		return stamp{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stamp{inode: st.Ino, modified: st.Mtim.Nano(), changed: st.Ctim.Nano()}, nil
}

// identify names a file so that an edit in place keeps the name and a
// replacement does not. Inode numbers are reused at once, hence the birth time.
func identify(path string) (string, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		plain, err := stampOf(path)
		return fmt.Sprint(plain.inode), err
	}
	if st.Mask&unix.STATX_BTIME == 0 {
		return fmt.Sprint(st.Ino), nil
	}
	return fmt.Sprintf("%d@%d.%09d", st.Ino, st.Btime.Sec, st.Btime.Nsec), nil
}

// lock holds f exclusively until it is closed.
func lock(f *os.File) error {
	for {
		if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != unix.EINTR {
			return err
		}
	}
}
