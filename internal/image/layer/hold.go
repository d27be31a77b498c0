package layer

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mitten/mitten/internal/hostfs"
)

// draftPrefix starts the names in a store that are no layers.
const draftPrefix = ".draft"

// Hold keeps [Store.Collect] from removing anything. Take it before choosing or making layers, and release it
// once a file names them. Any number may be held at once. It makes the store's folder, for the image's root.
func (s Store) Hold() (release func(), err error) {
	if err := os.MkdirAll(s.Folder(), 0o700); err != nil {
		return nil, err
	}
	if err := handOver(s.Folder()); err != nil {
		return nil, err
	}
	held, err := lock(s.Folder(), syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	return func() { hostfs.Unlock(held) }, nil
}

// Draft makes a folder in the store that belongs to the image's root, from which a layer can be renamed into
// place. The caller has a [Store.Hold] until it has removed the folder. Collect removes what a crash leaves.
func (s Store) Draft() (string, error) {
	dir, err := os.MkdirTemp(s.Folder(), draftPrefix)
	if err != nil {
		return "", err
	}
	return dir, handOver(dir)
}

// PinnedDraft is like [Store.Draft], and needs no hold. discard removes the folder.
func (s Store) PinnedDraft() (dir string, discard func(), err error) {
	name := draftPrefix + rand.Text()
	release, err := s.Pin(name)
	if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(s.Folder(), name)
	discard = func() {
		_ = Remove(dir) // Collect removes what stays
		release()
	}
	if err = os.Mkdir(dir, 0o700); err == nil {
		err = handOver(dir)
	}
	if err != nil {
		discard()
		return "", nil, err
	}
	return dir, discard, nil
}

func lock(dir string, how int) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(folder.Fd()), how)
	}
	if err != nil {
		folder.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return folder, nil
}
