package intercept

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
)

// calls is a seccomp listener: the connect calls that wait for an answer.
type calls struct{ file *os.File }

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id         uint64
	tid, flags uint32
	number     int32
	arch       uint32
	pointer    uint64
	args       [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// call is one connect call. Its thread is stopped until it is answered.
type call struct {
	notification
	from *calls
}

func (l *calls) ioctl(request uintptr, arg unsafe.Pointer) error {
	raw, err := l.file.SyscallConn()
	if err != nil {
		return err
	}
	var errno unix.Errno
	err = raw.Control(func(fd uintptr) {
		for errno = unix.EINTR; errno == unix.EINTR; {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(arg))
		}
	})
	if errno != 0 {
		return errno
	}
	return err
}

func (l *calls) next() (*call, error) {
	raw, err := l.file.SyscallConn()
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
		c := &call{from: l}
		if err = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.notification)); err == nil {
			return c, nil
		} else if errors.Is(err, unix.ENOENT) { // a signal has ended the call
			err = nil
		}
	}
	return nil, err
}

// proceed lets the kernel carry the call out, inside the sandbox.
func (c *call) proceed() { c.respond(response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}) }

// answer ends the call with an errno, or with success for 0.
func (c *call) answer(errno unix.Errno) { c.respond(response{errno: -int32(errno)}) }

func (c *call) respond(r response) {
	r.id = c.id
	_ = c.from.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) // the caller may have been killed
}

// destination reads the call's address, if that is an IP address.
func (c *call) destination() (netip.AddrPort, bool) {
	var raw [unix.SizeofSockaddrInet6]byte
	size := min(int(uint32(c.args[2])), len(raw))
	local := unix.Iovec{Base: &raw[0]}
	local.SetLen(size)
	n, _ := unix.ProcessVMReadv(int(c.tid), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(c.args[1]), Len: size}}, 0)
	port := binary.BigEndian.Uint16(raw[2:])
	switch family := binary.NativeEndian.Uint16(raw[:]); {
	case family == unix.AF_INET && n >= unix.SizeofSockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), port), true
	case family == unix.AF_INET6 && n >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])).Unmap(), port), true
	default:
		return netip.AddrPort{}, false
	}
}

// socket returns our own descriptor for the call's socket.
func (c *call) socket() (int, error) {
	pidfd, err := unix.PidfdOpen(int(c.tid), unix.PIDFD_THREAD)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.9, only a process has a pidfd
		pidfd, err = unix.PidfdOpen(procs.Host.Leader(int(c.tid)), 0)
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(pidfd)
	// While the call still waits, its thread's number cannot have gone to a process of the host.
	if err := c.from.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id)); err != nil {
		return -1, err
	}
	return unix.PidfdGetfd(pidfd, int(int32(c.args[0])), 0)
}

func (c *call) mark() uint64 { return procs.Host.Mark(int(c.tid)) }
