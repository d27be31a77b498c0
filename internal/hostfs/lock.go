package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// LockFolder makes a folder if need be, and holds it until the result is closed.
func LockFolder(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return lock(dir, 0, syscall.LOCK_EX)
}

// LockFile is the same for a file.
func LockFile(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return lock(path, os.O_RDWR|os.O_CREATE, syscall.LOCK_EX)
}

func lock(path string, flags, how int) (*os.File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(file.Fd()), how)
	}
	if err == nil {
		_, err = os.Lstat(path) // the last holder may have removed it
	}
	if err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

// Unlock lets go at once, where a mere close would wait for a child that was forked meanwhile.
func Unlock(held *os.File) {
	_ = syscall.Flock(int(held.Fd()), syscall.LOCK_UN)
	_ = held.Close()
}

// TryFile locks a file that exists, unless someone else has.
func TryFile(path string) (*os.File, error) {
	return lock(path, os.O_RDWR, syscall.LOCK_EX|syscall.LOCK_NB)
}

func TryFolder(path string) (*os.File, error) {
	return lock(path, syscall.O_DIRECTORY|syscall.O_NOFOLLOW, syscall.LOCK_EX|syscall.LOCK_NB)
}

// Claim makes a folder in parent, and returns it open and locked. The kernel
// drops the lock however its owner dies, so an unlocked folder is stale.
func Claim(parent string) (*os.File, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	for {
		path, err := os.MkdirTemp(parent, "")
		if err != nil {
			return nil, err
		}
		// Another process may sweep it before it is locked.
		if folder, err := TryFolder(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EWOULDBLOCK) {
			return folder, err
		}
	}
}

// Release removes a claimed folder.
func Release(folder *os.File) error { return errors.Join(RemoveTree(folder.Name()), folder.Close()) }

// Sweep removes the stale folders in parent. What it cannot remove is left for the next time.
func Sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if stale, err := TryFolder(filepath.Join(parent, entry.Name())); err == nil {
			_ = Release(stale)
		}
	}
}

// RemoveTree also removes folders that were made read-only, as Go's module cache is.
func RemoveTree(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = os.Chmod(dir, 0o700)
	if root, err := os.OpenRoot(dir); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // what stays is reported below
			}
			return nil
		})
		root.Close()
	}
	return os.RemoveAll(dir)
}

// DiskSize is what a file takes on the disk.
func DiskSize(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
