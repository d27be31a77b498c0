package toolchain

import (
	"errors"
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
	info := d.host.Lstat(real)
	if info == nil {
		return "", 0, false
	}
	return real, info.Mode(), true
}

// list returns the first entries of a folder, or none if it cannot be read.
func (d *finder) list(dir string) []fs.DirEntry {
	real, ok := d.resolve(dir)
	if !ok {
		return nil
	}
	f, err := os.OpenFile(real, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if !d.host.OK(err) {
		return nil
	}
	defer f.Close()
	entries, err := f.ReadDir(maxEntries)
	if !errors.Is(err, io.EOF) {
		d.host.OK(err)
	}
	return entries
}

// read returns a small file, or "" if it is large or cannot be read.
func (d *finder) read(path string) string {
	if real, ok := d.resolve(path); ok {
		if data := d.host.ReadStart(real, maxFileBytes+1); len(data) <= maxFileBytes {
			return string(data)
		}
	}
	return ""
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
