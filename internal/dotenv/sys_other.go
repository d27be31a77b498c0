//go:build !linux

package dotenv

import (
	"errors"
	"os"
)

// No sandbox starts off Linux, so Open has nothing to decide there.

func stampOf(string) (stamp, error)   { return stamp{}, errors.ErrUnsupported }
func identify(string) (string, error) { return "", errors.ErrUnsupported }
func lock(*os.File) error             { return errors.ErrUnsupported }
