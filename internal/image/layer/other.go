//go:build !linux || !(amd64 || arm64)

package layer

import "errors"

var errUnsupported = errors.New("images and checkpoints need Linux, on amd64 or arm64")

func handOver(string) error { return errUnsupported }
