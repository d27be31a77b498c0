//go:build !linux || !(amd64 || arm64)

package checkpoint

import (
	"errors"
	"io"

	"github.com/mitten/mitten/internal/image/layer"
)

// No worker starts here, so no job runs.

func ownersNow() (string, bool) { return "", false }

// CheckOwners has none to check.
func CheckOwners(layer.Base) error { return nil }

func take(takeRequest, io.Reader, io.Writer) (takeReply, error) {
	return takeReply{}, errors.ErrUnsupported
}
func export(exportRequest, io.Reader, io.Writer) (bool, error)   { return false, errors.ErrUnsupported }
func unpack(importRequest, io.Reader, io.Writer) (string, error) { return "", errors.ErrUnsupported }
