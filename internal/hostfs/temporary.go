package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

var sweepTemporary sync.Once

// ClaimTemporary is [Claim] among the host's temporary files, where no other user can reach the folder.
func ClaimTemporary() (*os.File, error) {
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
	var stat syscall.Stat_t
	if err := syscall.Lstat(parent, &stat); err != nil || stat.Mode&(syscall.S_IFMT|0o077) != syscall.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s is not a folder of yours alone", parent)
	}
	sweepTemporary.Do(func() { Sweep(parent) })
	return Claim(parent)
}
