//go:build !linux || !(amd64 || arm64)

package layer

import (
	"context"
	"errors"
	"io"
	"os"
)

var errUnsupported = errors.New("images and checkpoints need Linux, on amd64 or arm64")

func handOver(string) error { return errUnsupported }

func isPinned(*os.File, string) bool { return false }

// Pin needs Linux.
func (Store) Pin(...string) (func(), error) { return nil, errUnsupported }

// Unpack needs Linux.
func (Store) Unpack(context.Context, string, []string, io.Reader, *Budget) error {
	return errUnsupported
}
