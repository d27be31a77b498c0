//go:build !linux || !(amd64 || arm64)

package moves

import (
	"errors"
	"io"
)

// No worker starts here, so no job runs.

type vouched struct{}

func (vouched) Adopt(string, string) error { return errors.ErrUnsupported }

func vouch(string, string) (vouched, error)                    { return vouched{}, errors.ErrUnsupported }
func hasUsers() bool                                           { return false }
func pack([]string, io.Reader, io.Writer) ([]int64, error)     { return nil, errors.ErrUnsupported }
func unpack(unpackRequest, io.Reader, io.Writer) (bool, error) { return false, errors.ErrUnsupported }
