package gitmeta

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/hostfs"
)

const (
	maxLinks = 40
	maxPath  = 4096
)

// A route is where a path leads, and how.
type route struct {
	real  string      // free of links; "" if the path loops or is too long
	links []string    // each link passed, with its own folder resolved
	info  fs.FileInfo // nil if nothing is at real
}

func (r route) isDir() bool  { return r.info != nil && r.info.IsDir() }
func (r route) isFile() bool { return r.info != nil && r.info.Mode().IsRegular() }

// follow resolves an absolute path as the kernel would. Elements that are
// missing are taken as written, since a command may yet create them.
func follow(host *hostfs.Reader, path string) route {
	if len(path) > maxPath || strings.ContainsRune(path, 0) {
		return route{}
	}
	r := route{real: "/"}
	for steps := 0; path != ""; steps++ {
		var name string
		if name, path, _ = strings.Cut(path, "/"); name == "" || name == "." {
			continue
		}
		next := filepath.Join(r.real, name)
		info := host.Lstat(next)
		if info == nil || info.Mode()&fs.ModeSymlink == 0 {
			r.real, r.info = next, info
			continue
		}
		r.links = append(r.links, next)
		target, err := os.Readlink(next)
		if err != nil || len(r.links) > maxLinks || steps > maxPath {
			return route{links: r.links}
		}
		if filepath.IsAbs(target) {
			r.real, r.info = "/", nil
		}
		path = target + "/" + path
	}
	return r
}

// from anchors path at dir. It does not clean the result: what ".." means
// depends on the links before it.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

func exists(host *hostfs.Reader, path string) bool { return host.Lstat(path) != nil }

// openRegular opens a regular file at a path free of links. It looks first,
// because merely opening a device can have effects, and again afterwards,
// because the file may have been swapped in between.
func openRegular(host *hostfs.Reader, path string) (f *os.File, size int64, ok bool) {
	if info := host.Lstat(path); info == nil || !info.Mode().IsRegular() {
		return nil, 0, false
	}
	f, err := openDirect(path)
	if errors.Is(err, syscall.ENXIO) || !host.OK(err) { // the first is a socket that was swapped in
		return nil, 0, false
	}
	info, err := f.Stat()
	if !host.OK(err) || !info.Mode().IsRegular() {
		f.Close()
		return nil, 0, false
	}
	return f, info.Size(), true
}

// ReadFile returns a whole regular file of at most limit bytes, at a path free of links.
func ReadFile(host *hostfs.Reader, path string, limit int64) (string, bool) {
	f, size, ok := openRegular(host, path)
	if !ok {
		return "", false
	}
	defer f.Close()
	if size > limit {
		return "", false
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(f, data); err != nil {
		return "", false
	}
	return string(data), true
}

// readLine reads one of git's pointer files.
func readLine(host *hostfs.Reader, path string) (string, bool) {
	text, ok := ReadFile(host, path, maxPath)
	text = strings.TrimRight(text, "\r\n")
	return text, ok && text != ""
}

// list returns up to limit entries of a folder, and whether that is all.
func list(host *hostfs.Reader, dir string, limit int) (entries []fs.DirEntry, complete bool) {
	f, err := openDirect(dir)
	if !host.OK(err) {
		return nil, false
	}
	defer f.Close()
	entries, err = f.ReadDir(limit + 1)
	if len(entries) > limit {
		return entries[:limit], false
	}
	return entries, err == nil || errors.Is(err, io.EOF)
}
