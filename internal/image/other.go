//go:build !linux || !(amd64 || arm64)

package image

import (
	"context"
	"errors"
)

var errUnsupported = errors.New("images need Linux, on amd64 or arm64")

func ownersKey() string { return "" }

func fileStamp(string) (string, error) { return "", errUnsupported }

func lockName(context.Context, string, string) (func(), error) { return nil, errUnsupported }
