package intercept

import (
	"cmp"
	"errors"
	"io"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/notify"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// call is one connect call. Its thread is stopped until it is answered.
type call struct {
	notify.Call
	listener syscall.RawConn
}

// nextCall waits for a call on a seccomp listener.
func nextCall(listener *os.File) (*call, error) {
	raw, err := listener.SyscallConn()
	for err == nil {
		// The ioctl would block a whole thread, so wait until it has something.
		var events int16
		err = raw.Read(func(fd uintptr) bool {
			poll := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			_, failed := unix.Poll(poll, 0)
			events = poll[0].Revents
			return events != 0 || failed != nil
		})
		if events&unix.POLLHUP != 0 {
			return nil, io.EOF
		}
		if err != nil || events&unix.POLLIN == 0 {
			continue
		}
		c := &call{listener: raw}
		if err = c.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.Call)); err == nil {
			return c, nil
		} else if errors.Is(err, unix.ENOENT) { // a signal has ended the call
			err = nil
		}
	}
	return nil, err
}

func (c *call) ioctl(request uintptr, arg unsafe.Pointer) (err error) {
	closed := c.listener.Control(func(fd uintptr) { err = notify.Ioctl(fd, request, arg) })
	return cmp.Or(err, closed)
}

// proceed lets the kernel carry the call out, inside the sandbox.
func (c *call) proceed() {
	_ = c.listener.Control(func(fd uintptr) { c.Respond(fd, 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE) })
}

// answer ends the call with an errno, or with success for 0.
func (c *call) answer(errno unix.Errno) {
	_ = c.listener.Control(func(fd uintptr) { c.Respond(fd, errno, 0) })
}

// destination reads the call's address, if that is an IP address.
func (c *call) destination() (netip.AddrPort, bool) {
	raw := make([]byte, min(uint32(c.Args[2]), unix.SizeofSockaddrInet6))
	n, _ := notify.Read(int(c.TID), c.Args[1], raw)
	return notify.Address(raw[:max(n, 0)])
}

// socket returns our own descriptor for the call's socket.
func (c *call) socket() (int, error) {
	pidfd, err := unix.PidfdOpen(int(c.TID), unix.PIDFD_THREAD)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.9, only a process has a pidfd
		pidfd, err = unix.PidfdOpen(procs.Host.Leader(int(c.TID)), 0)
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(pidfd)
	// While the call still waits, its thread's number cannot have gone to a process of the host.
	if err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.ID)); err != nil {
		return -1, err
	}
	return unix.PidfdGetfd(pidfd, int(int32(c.Args[0])), 0)
}

func (c *call) mark() uint64 { return procs.Host.Mark(int(c.TID)) }
