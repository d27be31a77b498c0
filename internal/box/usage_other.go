//go:build !linux || !(amd64 || arm64)

package box

import "time"

func (*Box) Usage() (time.Duration, int64) { return 0, 0 }
