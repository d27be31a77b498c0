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
)

var sweepPrivate sync.Once

// claimPrivate makes the real folder that a sandbox without mounts has in place
// of a tmpfs. It is not in the state folder, since a socket's path must be short.
// The lock on it ends with this process, and tells the next one that it is stale.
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
	sweepPrivate.Do(func() {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			if stale, err := lockFolder(filepath.Join(parent, entry.Name())); err == nil {
				removePrivate(stale)
			}
		}
	})
	for {
		dir, err := os.MkdirTemp(parent, "")
		if err != nil {
			return nil, err
		}
		// Another process may sweep it before it is locked.
		if folder, err := lockFolder(dir); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EWOULDBLOCK) {
			return folder, err
		}
	}
}

func lockFolder(dir string) (*os.File, error) {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		_, err = os.Lstat(dir)
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}

// removePrivate also removes folders that commands made read-only, as Go does its module cache.
func removePrivate(folder *os.File) {
	defer folder.Close()
	if os.RemoveAll(folder.Name()) == nil {
		return
	}
	if root, err := os.OpenRoot(folder.Name()); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
		_ = root.Close()
	}
	_ = os.RemoveAll(folder.Name()) // what is left waits for the next sweep
}
