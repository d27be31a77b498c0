package fileops

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// openat opens one name in a folder. It never follows a link.
func openat(dir int, name string, flags int, mode uint32) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// file is an open regular file. An os.File would cost a search several more
// system calls for each file.
type file struct {
	fd   int
	stat unix.Stat_t
}

// openRegular opens a name that was a regular file a moment ago, and returns
// errChanged if it no longer is.
func openRegular(c changer, dir int, name string, flags int) (*file, error) {
	// Without O_NONBLOCK, a FIFO swapped in would hold the request for ever.
	fd, err := c.open(dir, name, flags|unix.O_NONBLOCK|unix.O_NOCTTY)
	switch {
	case err == nil:
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENXIO), errors.Is(err, unix.EISDIR):
		return nil, errChanged
	case errors.Is(err, unix.EWOULDBLOCK): // somebody has a lease, and has been told to give it up
		time.Sleep(20 * time.Millisecond)
		return nil, errChanged
	default:
		return nil, err
	}
	f := &file{fd: fd}
	if err = unix.Fstat(fd, &f.stat); err == nil && f.stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errChanged
	}
	if err == nil && isStandIn(&f.stat) {
		err = unix.EACCES
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// isStandIn says whether a file is the empty one that covers a hidden secret.
func isStandIn(st *unix.Stat_t) bool {
	return st.Size == 0 && st.Mode == unix.S_IFREG|0o444 && st.Mtim == unix.Timespec{Sec: HiddenTime}
}

func (f *file) close() { unix.Close(f.fd) }

// readAt fills b from an offset. The result is short only at the end of the file.
func (f *file) readAt(b []byte, offset int64) ([]byte, error) {
	n := 0
	for n < len(b) {
		got, err := unix.Pread(f.fd, b[n:], offset+int64(n))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, err
		}
		n += got
		// Stopping at the known size saves a call on each small file.
		if got == 0 || offset+int64(n) == f.stat.Size {
			break
		}
	}
	return b[:n], nil
}

// ReadAt is readAt as an [io.ReaderAt].
func (f *file) ReadAt(b []byte, offset int64) (int, error) {
	got, err := f.readAt(b, offset)
	if err == nil && len(got) < len(b) {
		err = io.EOF
	}
	return len(got), err
}

func (f *file) writeAt(data []byte, offset int64) error {
	_, err := unix.Seek(f.fd, offset, io.SeekStart)
	if err == nil {
		_, err = f.Write(data)
	}
	return err
}

// Write writes data at the descriptor's position, and says how much it wrote.
func (f *file) Write(data []byte) (int, error) {
	done := 0
	for done < len(data) {
		n, err := unix.Write(f.fd, data[done:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, err
		case n == 0:
			return done, io.ErrShortWrite
		default:
			done += n
		}
	}
	return done, nil
}

func readlink(dir int, name string) (string, error) {
	b := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, name, b)
	if err != nil {
		return "", err
	}
	return string(b[:n]), nil
}

// onProc says whether fd lies in a proc file system, where PID 1 could open
// its own memory and descriptors.
func onProc(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) != nil || fs.Type == unix.PROC_SUPER_MAGIC
}

// isMountPoint says whether something is mounted on a name. A bind mount has
// the same device as its folder, so only statx can tell.
func isMountPoint(dir int, name string) bool {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, 0, &st)
	return err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// dirent is a name in a folder, with its S_IF type.
type dirent struct {
	name string
	kind uint32
}

// readFolder returns the entries of a newly opened folder, sorted by name.
func readFolder(ctx context.Context, fd int) ([]dirent, error) {
	// Offsets in a linux_dirent64.
	const lengthAt, typeAt, nameAt = 16, 18, 19
	var entries []dirent
	var buf [16 << 10]byte
	for ctx.Err() == nil {
		n, err := unix.Getdents(fd, buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if n == 0 {
			slices.SortFunc(entries, func(a, b dirent) int { return strings.Compare(a.name, b.name) })
			return entries, nil
		}
		for b := buf[:n]; len(b) > 0; b = b[binary.NativeEndian.Uint16(b[lengthAt:]):] {
			name := b[nameAt:]
			e := dirent{name: string(name[:bytes.IndexByte(name, 0)]), kind: uint32(b[typeAt]) << 12}
			if e.name == "." || e.name == ".." {
				continue
			}
			if b[typeAt] == unix.DT_UNKNOWN {
				var st unix.Stat_t
				if unix.Fstatat(fd, e.name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
					continue
				}
				e.kind = st.Mode & unix.S_IFMT
			}
			entries = append(entries, e)
		}
	}
	return nil, ctx.Err()
}
