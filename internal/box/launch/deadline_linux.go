//go:build amd64 || arm64

package launch

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// timer is what first processes watch, once EndAt has been called.
var timer = struct {
	sync.Mutex
	fd int
}{fd: -1}

// Uptime reads a clock that counts the time for which the machine was suspended, as Go's does not.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that can run a sandbox has it
	return time.Duration(now.Nano())
}

// EndAt has all sandboxes that start after its first call end when [Uptime] reaches deadline, unless a later call
// moves that. Each one's PID 1 watches the kernel's timer itself, so this holds while this process is stopped.
func EndAt(deadline time.Duration) (err error) {
	timer.Lock()
	defer timer.Unlock()
	if timer.fd < 0 {
		if timer.fd, err = unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC); err != nil {
			return err
		}
	}
	// Zero would disarm it.
	return unix.TimerfdSettime(timer.fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(max(1, int64(deadline)))}, nil)
}

// watchTimer returns a descriptor that is readable once the deadline has passed, or -1 if there is none.
// It is not the timer's own, with which one sandbox's PID 1 could move the deadline of all.
func watchTimer() (int, error) {
	timer.Lock()
	defer timer.Unlock()
	if timer.fd < 0 {
		return -1, nil
	}
	watch, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return -1, err
	}
	if err := unix.EpollCtl(watch, unix.EPOLL_CTL_ADD, timer.fd, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
		unix.Close(watch)
		return -1, err
	}
	return watch, nil
}
