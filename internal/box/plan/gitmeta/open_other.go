//go:build !linux

package gitmeta

import (
	"os"
	"syscall"
)

// openDirect opens path for reading. No sandbox runs here to swap it for a link.
func openDirect(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
