//go:build !linux || !(amd64 || arm64)

package worker

import (
	"context"
	"errors"
)

func serve(handler) {}

func hasLandlock() bool { return false }

func supervise(context.Context, string, order) ([]byte, error) {
	return nil, errors.New("images and checkpoints need Linux, on amd64 or arm64")
}
