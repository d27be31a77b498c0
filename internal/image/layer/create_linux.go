//go:build amd64 || arm64

package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/owners"
)

// create makes an entry in the current folder, in place of what is there. Two folders merge.
func (a *applier) create(name string, h *tar.Header, body io.Reader) error {
	file, target := path.Join(a.dir, name), path.Clean("/"+h.Linkname)
	if len(file) >= unix.PathMax {
		return errTooDeep
	}
	if err := a.note(file); err != nil {
		return err
	}
	var old unix.Stat_t
	exists := unix.Lstat(name, &old) == nil
	if h.Typeflag == tar.TypeLink && target == path.Clean("/"+h.Name) && exists {
		return nil
	}
	merges := exists && h.Typeflag == tar.TypeDir && old.Mode&unix.S_IFMT == unix.S_IFDIR
	if exists && !merges {
		if err := a.remove(name); err != nil {
			return err
		}
	}
	var err error
	switch h.Typeflag {
	case tar.TypeDir:
		if !merges {
			err = unix.Mkdir(name, 0o700)
		}
		a.times[file] = modified(h)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		err = a.write(name, h.Size, body)
	case tar.TypeSymlink:
		err = unix.Symlink(h.Linkname, name)
	case tar.TypeFifo:
		err = unix.Mkfifo(name, 0o600)
	case tar.TypeLink:
		return a.link(target, name)
	case tar.TypeChar, tar.TypeBlock: // a sandbox has its own devices
		return nil
	default:
		return fmt.Errorf("the type %q is no kind of file", h.Typeflag)
	}
	if err != nil {
		return err
	}
	return a.describe(name, h)
}

func (a *applier) link(target, name string) error {
	var stat unix.Stat_t
	err := unix.Lstat(target, &stat)
	if errors.Is(err, unix.ENOENT) {
		// What this layer has named and not made is a device, and its other names are left out with it.
		if dir, err := filepath.EvalSymlinks(path.Dir(target)); err == nil && a.own[path.Join(dir, path.Base(target))] {
			return nil
		}
	}
	if err == nil && !a.own[target] { // the overlay copies a file of a layer below
		err = a.spend(stat.Size, 0)
	}
	if err == nil {
		err = unix.Link(target, name)
	}
	if err != nil {
		return fmt.Errorf("link to %.200q: %w", target, err)
	}
	return nil
}

var zeros [1 << 16]byte

// write leaves holes for runs of zeros.
func (a *applier) write(name string, size int64, body io.Reader) error {
	if err := a.spend(size, 0); err != nil {
		return err
	}
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	for at := int64(0); at < size && err == nil; at += int64(len(a.buffer)) {
		piece := a.buffer[:min(int64(len(a.buffer)), size-at)]
		isLast := at+int64(len(piece)) == size
		if _, err = io.ReadFull(body, piece); err == nil && (isLast || !bytes.Equal(piece, zeros[:])) {
			_, err = file.WriteAt(piece, at)
		}
	}
	return errors.Join(err, file.Close())
}

// describe gives a new entry its owner, mode, attributes and time.
func (a *applier) describe(name string, h *tar.Header) error {
	if a.RealOwners {
		if err := unix.Lchown(name, inRange(h.Uid), inRange(h.Gid)); err != nil {
			return err
		}
	}
	if h.Typeflag != tar.TypeSymlink {
		kept := int64(0o777 | unix.S_ISVTX)
		if h.Typeflag == tar.TypeDir {
			kept |= unix.S_ISGID // here it only hands a group down
		}
		if err := unix.Chmod(name, uint32(h.Mode&kept)); err != nil {
			return err
		}
	}
	for key, value := range h.PAXRecords {
		// The others would steer the overlay, or grant privileges.
		if attribute, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok && strings.HasPrefix(attribute, "user.") && !strings.HasPrefix(attribute, "user.overlay.") {
			if err := a.spend(int64(len(value)), 0); err != nil {
				return err
			}
			_ = unix.Lsetxattr(name, attribute, []byte(value), 0) // not every file or disk takes one
		}
	}
	return setTime(name, modified(h))
}

// inRange makes nobody the owner where an image has no such id.
func inRange(id int) int {
	if id < 0 || id >= owners.Count {
		return 65534
	}
	return id
}

func modified(h *tar.Header) unix.Timespec {
	return unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
}

func setTime(name string, time unix.Timespec) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{time, time}, unix.AT_SYMLINK_NOFOLLOW)
}
