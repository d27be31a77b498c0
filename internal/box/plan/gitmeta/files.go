package gitmeta

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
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
func follow(path string) route {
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
		info := lstat(next)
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

func lstat(path string) fs.FileInfo {
	info, err := os.Lstat(path)
	if err != nil {
		return nil
	}
	return info
}

func exists(path string) bool { return lstat(path) != nil }

// openRegular opens a regular file at a path free of links. It looks first,
// because merely opening a device can have effects, and again afterwards,
// because the file may have been swapped in between.
func openRegular(path string) (f *os.File, size int64, ok bool) {
	if info := lstat(path); info == nil || !info.Mode().IsRegular() {
		return nil, 0, false
	}
	f, err := openDirect(path)
	if err != nil {
		return nil, 0, false
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, 0, false
	}
	return f, info.Size(), true
}

// readFile returns a whole regular file of at most limit bytes.
func readFile(path string, limit int64) (string, bool) {
	f, size, ok := openRegular(path)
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

// ReadFile returns a regular file of at most limit bytes, at a path free of links.
func ReadFile(path string, limit int64) (text string, ok bool) { return readFile(path, limit) }

// readLine reads one of git's pointer files.
func readLine(path string) (string, bool) {
	text, ok := readFile(path, maxPath)
	text = strings.TrimRight(text, "\r\n")
	return text, ok && text != ""
}

// list returns up to limit entries of a folder, and whether that is all.
func list(dir string, limit int) (entries []fs.DirEntry, complete bool) {
	f, err := openDirect(dir)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	entries, err = f.ReadDir(limit + 1)
	if len(entries) > limit {
		return entries[:limit], false
	}
	return entries, err == nil || errors.Is(err, io.EOF)
}
