package scope

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Each session has a folder here, and holds a lock on it. The kernel drops the
// lock however the owner dies, so an unlocked folder is stale.
const sessions = "sessions"

// claim makes a session's folder and returns it open and locked.
func claim(state string) (*os.File, error) {
	parent := filepath.Join(state, sessions)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	for {
		path, err := os.MkdirTemp(parent, "")
		if err != nil {
			return nil, err
		}
		// Another process may sweep the folder before it is locked.
		folder, err := lock(path)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EWOULDBLOCK) {
			return folder, err
		}
	}
}

func lock(path string) (*os.File, error) {
	folder, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		// The last holder of the lock may have removed the folder.
		_, err = os.Lstat(path)
	}
	if err != nil {
		folder.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return folder, nil
}

// Sweep removes the folders of sessions whose process has died. What it cannot
// remove is left for the next start.
func Sweep(state string) {
	parent := filepath.Join(state, sessions)
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if folder, err := lock(filepath.Join(parent, entry.Name())); err == nil {
			_ = os.RemoveAll(folder.Name())
			folder.Close()
		}
	}
}
