//go:build !linux

package cli

import (
	"errors"
	"os"
)

// Off Linux a request waits for mitten approvals.
func openTerminal() *os.File { return nil }

func discardTyped(*os.File) error { return errors.ErrUnsupported }
