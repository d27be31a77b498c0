//go:build amd64 || arm64

package supervise

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// checkRoom refuses a sandbox whose descriptors those that run will need for their calls.
func checkRoom() error {
	const toStart = 32
	var rlimit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit) != nil {
		return nil
	}
	limit := int(min(rlimit.Cur, 1<<30))
	last := make([]unix.PollFd, min(toStart+min(limit/4, 256), limit))
	// Counting is slow, and needless while the highest numbers are all free.
	for i := range last {
		last[i].Fd = int32(limit - 1 - i)
	}
	if _, err := unix.Poll(last, 0); err == nil && !slices.ContainsFunc(last, func(p unix.PollFd) bool { return p.Revents != unix.POLLNVAL }) {
		return nil
	}
	if open, err := os.ReadDir("/proc/self/fd"); errors.Is(err, unix.EMFILE) || len(open)+len(last) > limit {
		return fmt.Errorf("cannot start a sandbox: Mitten is near its limit of %d open files, and each sandbox keeps about 20\n"+
			"  hint: close a session, or raise the limit with ulimit -n or LimitNOFILE", limit)
	}
	return nil
}
