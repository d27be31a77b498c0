package hostfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// HasOtherName reports a file that our user could change by a name that nothing protects.
// It lets a read-only system be, where hard links only save room.
func HasOtherName(file string) bool {
	var stat unix.Stat_t
	if unix.Stat(file, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink < 2 {
		return false
	}
	err := unix.Access(file, unix.W_OK)
	return err == nil || !errors.Is(err, unix.EROFS) && int(stat.Uid) == os.Geteuid()
}
