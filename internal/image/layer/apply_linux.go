//go:build amd64 || arm64

package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/worker"
)

const (
	whiteoutPrefix = ".wh."
	opaqueName     = ".wh..wh..opq"

	maxDepth = 256
	maxLinks = 40 // as in the kernel
	// maxNameBytes bounds the memory that one layer's paths take.
	maxNameBytes = 512 << 20
)

type applyRequest struct {
	Left       Budget
	RealOwners bool
}

var applyJob = worker.Define("unpack", apply)

// An applier writes a tar into the root. It works in each entry's folder, whose path the kernel then gives free of links.
type applier struct {
	applyRequest
	// named is the current folder as the tar spells it, and dir is its real path.
	named, dir string
	// own has the real paths that this layer has made or entered, which its whiteouts spare.
	own map[string]bool
	// cleared has the folders in which nothing of the layers below is left.
	cleared map[string]bool
	// times are set last, since each change in a folder moves its time.
	times     map[string]unix.Timespec
	nameBytes int
	room      int64
	buffer    []byte
}

func apply(request applyRequest, in io.Reader, _ io.Writer) (Budget, error) {
	a := applier{
		applyRequest: request, buffer: make([]byte, 1<<16),
		own: map[string]bool{"/": true}, cleared: map[string]bool{}, times: map[string]unix.Timespec{},
	}
	for entries := tar.NewReader(in); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Budget{}, fmt.Errorf("read its tar: %w", err)
		}
		if err := a.add(header, entries); err != nil {
			return Budget{}, fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
	for dir, time := range a.times {
		var stat unix.Stat_t
		if unix.Lstat(dir, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR { // or a later entry replaced it
			if err := setTime(dir, time); err != nil {
				return Budget{}, fmt.Errorf("%.200q: %w", dir, err)
			}
		}
	}
	return a.Left, nil
}

func (a *applier) add(h *tar.Header, body io.Reader) error {
	if err := a.spend(0, 1); err != nil {
		return err
	}
	whole := path.Clean("/" + h.Name)
	dir, name := path.Split(whole)
	if whole == "/" || h.Typeflag == tar.TypeXGlobalHeader || name != opaqueName && strings.Contains(whole, "/.wh..wh.") {
		return nil // a sandbox has its own root folder, and the last are notes of AUFS
	}
	if dir != a.named {
		if err := a.enter(dir, maxLinks); err != nil {
			return err
		}
		a.named = dir
	}
	switch hidden, isWhiteout := strings.CutPrefix(name, whiteoutPrefix); {
	case name == opaqueName:
		return a.clear(a.dir)
	case !isWhiteout:
		return a.create(name, h, body)
	case hidden == "" || hidden == "." || hidden == "..":
		return errors.New("the whiteout names no file")
	default:
		return a.hide(path.Join(a.dir, hidden))
	}
}

var errTooDeep = fmt.Errorf("it lies more than %d folders or %d bytes deep", maxDepth, unix.PathMax)

// enter changes to a folder, and makes what is missing of it, also at the end of a link.
func (a *applier) enter(dir string, links int) error {
	if dir = path.Clean(dir); strings.Count(dir, "/") > maxDepth || len(dir) >= unix.PathMax {
		return errTooDeep
	}
	err := unix.Chdir(dir)
	if errors.Is(err, unix.ENOENT) {
		err = a.enterNew(dir, links)
	}
	if err != nil {
		return err
	}
	if a.dir, err = unix.Getwd(); err != nil || strings.Count(a.dir, "/") > maxDepth {
		return errTooDeep
	}
	if _, known := a.times[a.dir]; !known {
		var stat unix.Stat_t
		if err := unix.Stat(".", &stat); err != nil {
			return err
		}
		a.times[a.dir] = stat.Mtim
	}
	return a.note(a.dir)
}

func (a *applier) enterNew(dir string, links int) error {
	if err := a.enter(path.Dir(dir), links); err != nil {
		return err
	}
	if err := a.spend(0, 1); err != nil {
		return err
	}
	name := path.Base(dir)
	if target, err := os.Readlink(name); err == nil {
		if links == 0 {
			return unix.ELOOP
		} else if !path.IsAbs(target) {
			target = path.Join(a.dir, target)
		}
		return a.enter(target, links-1)
	}
	if err := unix.Mkdir(name, 0o755); err != nil {
		return err
	}
	return unix.Chdir(name)
}

// note counts a path and the folders above it as this layer's.
func (a *applier) note(file string) error {
	for ; !a.own[file]; file = path.Dir(file) {
		if a.nameBytes += len(file); a.nameBytes > maxNameBytes {
			return fmt.Errorf("the layer's paths take more than %d MiB", maxNameBytes>>20)
		}
		a.own[file] = true
	}
	return nil
}

// hide removes what the layers below have at a path, wherever the whiteout stands in the tar.
func (a *applier) hide(file string) error {
	if !a.own[file] {
		return a.remove(file)
	}
	if info, err := os.Lstat(file); err == nil && info.IsDir() {
		return a.clear(file)
	}
	return nil
}

func (a *applier) clear(dir string) error {
	if a.cleared[dir] {
		return nil
	}
	a.cleared[dir] = true
	return within(unix.AT_FDCWD, dir, func(_ int, name string) error { return a.hide(path.Join(dir, name)) })
}

func (a *applier) remove(file string) error {
	a.named = "" // the way to the current folder may have led through it
	return os.RemoveAll(file)
}

// spend also leaves the disk a twentieth of its size, or a gibibyte if that is less.
func (a *applier) spend(bytes, entries int64) error {
	if err := a.Left.spend(bytes, entries); err != nil {
		return err
	}
	const block, between = 4096, 16 << 20
	if a.room -= bytes + entries*block; a.room >= 0 {
		return nil
	}
	var disk unix.Statfs_t
	if err := unix.Statfs("/", &disk); err != nil {
		return err
	}
	spare := int64(disk.Bavail)*disk.Bsize - min(int64(disk.Blocks)*disk.Bsize/20, 1<<30) - bytes
	if spare < 0 && disk.Blocks > 0 {
		return unix.ENOSPC
	}
	a.room = min(spare, between)
	return nil
}
