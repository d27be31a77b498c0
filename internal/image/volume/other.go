//go:build !linux || !(amd64 || arm64)

package volume

import "errors"

var errUnsupported = errors.New("images and checkpoints need Linux on amd64 or arm64")

func (*Volume) prepare(record) error          { return errUnsupported }
func (*Volume) mount(record) (mounted, error) { return mounted{}, errUnsupported }

// Lend has nothing to lend.
func (*Volume) Lend(string) (int, error) { return -1, errUnsupported }
