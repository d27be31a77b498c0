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

func lstat(path string) fs.FileInfo {
	info, err := os.Lstat(path)
	if err != nil {
		return nil
	}
	return info
}

func exists(path string) bool { return lstat(path) != nil }

func has(dir, name string) bool { return exists(filepath.Join(dir, name)) }

// open opens a folder or a regular file that the resolver accepts.
func (d *finder) open(path string) (*os.File, bool) {
	real, ok := d.resolve(path)
	if info := lstat(real); !ok || info == nil || !info.IsDir() && !info.Mode().IsRegular() {
		return nil, false
	}
	f, err := os.OpenFile(real, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return f, err == nil
}

// list returns the first entries of a folder, or none if it cannot be read.
func (d *finder) list(dir string) []fs.DirEntry {
	f, ok := d.open(dir)
	if !ok {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(maxEntries)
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
