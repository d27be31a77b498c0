//go:build !linux || !(amd64 || arm64)

package launch

import (
	"errors"
	"time"
)

// Uptime has no use where no sandbox starts.
func Uptime() time.Duration { return 0 }

// EndAt fails where no sandbox starts.
func EndAt(time.Duration) error { return errors.ErrUnsupported }
