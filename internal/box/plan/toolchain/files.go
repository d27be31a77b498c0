package toolchain

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	maxEntries   = 1024
	maxFileBytes = 64 << 10
)

func (d *finder) has(dir, name string) bool { return d.host.Lstat(filepath.Join(dir, name)) != nil }

// mode describes what a path leads to, if the resolver accepts it.
func (d *finder) mode(path string) (real string, mode fs.FileMode, ok bool) {
	if real, ok = d.resolve(path); !ok {
		return "", 0, false
	}
	if mode, ok = d.modes[real]; ok {
		return real, mode, true
	}
	info := d.host.Lstat(real)
	if info == nil {
		return "", 0, false
	}
	d.modes[real] = info.Mode()
	return real, info.Mode(), true
}

// open opens a folder or a regular file that the resolver accepts.
func (d *finder) open(path string) (*os.File, bool) {
	real, mode, ok := d.mode(path)
	if !ok || !mode.IsDir() && !mode.IsRegular() {
		return nil, false
	}
	f, err := os.OpenFile(real, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return f, d.host.OK(err)
}

// list returns the first entries of a folder, or none if it cannot be read.
func (d *finder) list(dir string) []fs.DirEntry {
	f, ok := d.open(dir)
	if !ok {
		return nil
	}
	defer f.Close()
	entries, err := f.ReadDir(maxEntries)
	if err != io.EOF {
		d.host.OK(err)
	}
	return entries
}

// read returns a small file, or "" if it is large or cannot be read.
func (d *finder) read(path string) string {
	f, ok := d.open(path)
	if !ok {
		return ""
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil || len(data) > maxFileBytes {
		return ""
	}
	return string(data)
}

// lookup finds a key in text made of "key = value" lines.
func lookup(text, key string) string {
	for line := range strings.Lines(text) {
		if k, value, _ := strings.Cut(line, "="); strings.TrimSpace(k) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
