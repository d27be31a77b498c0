//go:build amd64 || arm64

package image

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/owners"
)

func ownersKey() string { return owners.Find().Key() }

// fileStamp has the time of the last change, which no program can set back.
func fileStamp(file string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(file, &stat); err != nil {
		return "", &os.PathError{Op: "open", Path: file, Err: err}
	}
	// A second change within one tick of the kernel's clock would get the same time.
	const tick = 10 * time.Millisecond
	time.Sleep(min(tick, time.Until(time.Unix(stat.Ctim.Unix()).Add(2*tick))))
	return fmt.Sprint(stat.Ino, stat.Size, stat.Ctim.Nano()), nil
}

// lockName locks one byte of a shared file, so that no lock leaves a file of its own behind.
func lockName(ctx context.Context, dir, name string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(name))
	set := func(kind int16) error {
		return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(sum[:]) >> 2), Len: 1})
	}
	for err = set(unix.F_WRLCK); errors.Is(err, unix.EAGAIN); {
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
			err = set(unix.F_WRLCK)
		}
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return func() {
		_ = set(unix.F_UNLCK) // a mere close would wait for a child that was forked meanwhile
		file.Close()
	}, nil
}
