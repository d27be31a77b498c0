//go:build amd64 || arm64

package landlock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
)

var sweepPrivate sync.Once

// claimPrivate makes the real folder that a sandbox without mounts has in place
// of a tmpfs. It is not in the state folder, since a socket's path must be short.
func claimPrivate() (*os.File, error) {
	temp, err := filepath.Abs(os.TempDir())
	if err == nil {
		temp, err = filepath.EvalSymlinks(temp)
	}
	if err != nil {
		return nil, err
	}
	parent := filepath.Join(temp, "mitten-"+strconv.Itoa(os.Geteuid()))
	if err := os.Mkdir(parent, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Lstat(parent, &stat); err != nil || stat.Mode&(unix.S_IFMT|0o077) != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s is not a folder of yours alone", parent)
	}
	sweepPrivate.Do(func() { hostfs.Sweep(parent) })
	return hostfs.Claim(parent)
}
