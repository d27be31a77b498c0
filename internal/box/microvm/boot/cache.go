package boot

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
)

// CacheIn is the folder of a state folder's images. Whoever makes, takes or removes one holds its lock.
// An image in use has a shared lock of its own.
func CacheIn(state string) string { return filepath.Join(state, "microvm") }

// Prune removes the images that no guest is using, and returns their size.
func Prune(state string, dryRun bool) (freed int64, err error) {
	if _, err := os.Stat(CacheIn(state)); state == "" || hostfs.Absent(err) {
		return 0, nil
	}
	lock, err := hostfs.LockFolder(CacheIn(state))
	if err != nil {
		return 0, err
	}
	defer hostfs.Unlock(lock)
	return removeIdle(lock.Name(), 0, dryRun)
}

// removeIdle removes the images that no guest is using, and none has taken for a time.
func removeIdle(cache string, idle time.Duration, dryRun bool) (freed int64, err error) {
	entries, err := os.ReadDir(cache)
	for _, entry := range entries {
		if info, failed := entry.Info(); failed != nil || !entry.IsDir() || idle > 0 && time.Since(info.ModTime()) < idle {
			continue
		}
		folder, failed := hostfs.TryFolder(filepath.Join(cache, entry.Name()))
		if errors.Is(failed, syscall.EWOULDBLOCK) {
			continue
		} else if failed == nil {
			size := sizeOf(folder.Name())
			if !dryRun {
				failed = os.RemoveAll(folder.Name())
			}
			hostfs.Unlock(folder)
			if failed == nil {
				freed += size
			}
		}
		err = errors.Join(err, failed)
	}
	return freed, err
}

func sizeOf(dir string) (size int64) {
	entries, _ := os.ReadDir(dir) // what cannot be read goes uncounted
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += hostfs.DiskSize(info)
		}
	}
	return size
}
