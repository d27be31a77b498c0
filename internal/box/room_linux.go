//go:build amd64 || arm64

package box

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/display/hint"
)

const (
	// A start needs at least toStart descriptors. Root's holds one for each mount, so usually up to atPeak.
	toStart = 32
	atPeak  = 128
)

var (
	starting atomic.Int64
	room     sync.RWMutex
)

// takeRoom refuses a sandbox whose descriptors those that run will need for
// their calls. Near that point, starts take turns, so that each counts the last.
func takeRoom() (started func(), err error) {
	var rlimit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit); err != nil {
		return nil, err
	}
	limit := int(min(rlimit.Cur, 1<<30))
	spare := min(limit/4, 256)

	room.RLock()
	if topIsFree(limit, spare+atPeak*int(starting.Add(1))) {
		return func() { starting.Add(-1); room.RUnlock() }, nil
	}
	starting.Add(-1)
	room.RUnlock()

	room.Lock()
	if open, err := os.ReadDir("/proc/self/fd"); errors.Is(err, unix.EMFILE) || len(open)+spare+toStart > limit {
		room.Unlock()
		return nil, hint.With(fmt.Errorf("cannot start a sandbox: Mitten is near its limit of %d open files, and each sandbox keeps about 20", limit), "close a session, or raise the limit with ulimit -n or LimitNOFILE")
	}
	return room.Unlock, nil
}

// topIsFree reports whether the n highest descriptors are unused. It is far quicker than counting.
func topIsFree(limit, n int) bool {
	if n > limit {
		return false
	}
	top := make([]unix.PollFd, n)
	for i := range top {
		top[i].Fd = int32(limit - 1 - i)
	}
	_, err := unix.Poll(top, 0)
	return err == nil && !slices.ContainsFunc(top, func(p unix.PollFd) bool { return p.Revents != unix.POLLNVAL })
}
