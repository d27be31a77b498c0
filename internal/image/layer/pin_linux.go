//go:build amd64 || arm64

package layer

import (
	"crypto/sha256"
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
)

// Pin keeps [Store.Collect] from removing the layers or drafts of these names, which need not exist yet. It is for
// work whose pace a client or a registry sets: a [Store.Hold] would keep all that anyone deletes meanwhile on the disk.
//
// A pin is a shared lock on one byte of the store's folder, so it ends with its process.
func (s Store) Pin(names ...string) (release func(), err error) {
	unhold, err := s.Hold() // a collection that has begun would miss it
	if err != nil {
		return nil, err
	}
	defer unhold()
	folder, err := os.Open(s.Folder())
	if err != nil {
		return nil, err
	}
	release = func() {
		_ = unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		hostfs.Unlock(folder)
	}
	for _, name := range names {
		if err := unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, byteOf(name, unix.F_RDLCK)); err != nil {
			release()
			return nil, &os.PathError{Op: "lock", Path: s.Folder(), Err: err}
		}
	}
	return release, nil
}

// isPinned takes the store's folder. If it cannot tell, the name is.
func isPinned(folder *os.File, name string) bool {
	lock := byteOf(name, unix.F_WRLCK)
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

func byteOf(name string, kind int16) *unix.Flock_t {
	sum := sha256.Sum256([]byte(name))
	return &unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(sum[:]) >> 2), Len: 1}
}
