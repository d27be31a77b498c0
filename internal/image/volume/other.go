//go:build !linux || !(amd64 || arm64)

package volume

import (
	"errors"
	"os"
)

var errUnsupported = errors.New("images and checkpoints need Linux on amd64 or arm64")

func (mounted) openView() (*os.File, error)   { return nil, errUnsupported }
func (*Volume) prepare(record) error          { return errUnsupported }
func (*Volume) mount(record) (mounted, error) { return mounted{}, errUnsupported }

// Lend has nothing to lend.
func (*Volume) Lend(string) (int, error) { return -1, errUnsupported }
