//go:build amd64 || arm64

package broker

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// maxWaiting bounds the calls that wait for a busy server or a child's end, each of which takes a thread.
const maxWaiting = 256

type broker struct {
	*wire.Landlock
	listener int
	table    procs.Table
	waiting  chan struct{}
	// proxy leads to the supervisor, and forwarded holds the calls that wait for it.
	proxy     *wire.Conn
	forwarded sync.Map
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id         uint64
	tid, flags uint32
	number     int32
	arch       uint32
	pointer    uint64
	args       [6]uint64
}

// call is one system call. Its thread is stopped until it is answered.
type call struct {
	notification
	*broker
}

// Results that are not a call's own.
var (
	errProceed  = errors.New("the kernel carries the call out")
	errAnswered = errors.New("the call has its answer, or will")
)

// Serve answers the calls on a seccomp listener, for good. Should it return, they fail with ENOSYS.
func Serve(listener int, proxy *wire.Conn, table procs.Table, setup *wire.Landlock) {
	defer unix.Close(listener)
	if n, _ := unix.Getrandom(marker[:], 0); n != len(marker) {
		return
	}
	b := &broker{Landlock: setup, listener: listener, table: table, waiting: make(chan struct{}, maxWaiting), proxy: proxy}
	go b.passAnswers()
	// Since Linux 6.6 the caller can hand us its CPU, which saves two wake-ups.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for b.answerNext() {
	}
}

// answerNext waits for one call, and reports whether more may come.
func (b *broker) answerNext() bool {
	c := &call{broker: b}
	_, err := b.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.notification))
	if err == nil {
		c.answer(c.handle())
	}
	return err == nil || errors.Is(err, unix.ENOENT) // which says that a signal has ended the call
}

func (c *call) handle() error {
	switch c.number {
	case unix.SYS_KILL:
		return c.kill()
	case unix.SYS_FCNTL:
		return c.onProcessOrGroup(c.int(2))
	case unix.SYS_TKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETPARAM,
		unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETATTR:
		return c.onProcess(c.int(0))
	case unix.SYS_TGKILL, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET:
		return c.onProcess(c.int(1))

	case unix.SYS_FCHMOD:
		return c.change(c.descriptor(0), chmod(c.int(1)))
	case unix.SYS_FCHMODAT:
		return c.change(c.path(c.int(0), 1, 0), chmod(c.int(2)))
	case unix.SYS_FCHMODAT2:
		return c.change(c.path(c.int(0), 1, c.int(3)), chmod(c.int(2)))
	case unix.SYS_FCHOWN:
		return c.change(c.descriptor(0), chown(c.int(1), c.int(2)))
	case unix.SYS_FCHOWNAT:
		return c.change(c.path(c.int(0), 1, c.int(4)), chown(c.int(2), c.int(3)))
	case unix.SYS_UTIMENSAT:
		if c.args[1] == 0 {
			return c.change(c.descriptor(0), c.setTimes)
		}
		return c.change(c.path(c.int(0), 1, c.int(3)), c.setTimes)
	case unix.SYS_SETXATTR, unix.SYS_REMOVEXATTR:
		return c.change(c.path(unix.AT_FDCWD, 0, 0), c.setAttribute)
	case unix.SYS_LSETXATTR, unix.SYS_LREMOVEXATTR:
		return c.change(c.path(unix.AT_FDCWD, 0, unix.AT_SYMLINK_NOFOLLOW), c.setAttribute)
	case unix.SYS_FSETXATTR, unix.SYS_FREMOVEXATTR:
		return c.change(c.descriptor(0), c.setAttribute)
	case unix.SYS_TRUNCATE:
		return c.change(c.path(unix.AT_FDCWD, 0, 0), c.truncate)

	case unix.SYS_SOCKET:
		return c.socket()
	case unix.SYS_CONNECT:
		return c.connect()
	case unix.SYS_IOCTL:
		return c.openTerminal()
	case unix.SYS_OPENAT:
		return c.openShm(1)
	case unix.SYS_LINKAT:
		return c.linkShm(1, 3)
	case unix.SYS_UNLINKAT:
		return c.unlinkShm(1)
	default:
		return c.handleLegacy()
	}
}

func (c *call) int(arg int) int { return int(int32(c.args[arg])) }

func (b *broker) ioctl(request uintptr, arg unsafe.Pointer) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(b.listener), request, uintptr(arg))
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EINTR {
			return -1, errno
		}
	}
}

func (c *call) answer(err error) {
	response := struct { // seccomp_notif_resp
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: c.id}
	errno, isErrno := errors.AsType[unix.Errno](err)
	switch {
	case errors.Is(err, errAnswered):
		return
	case errors.Is(err, errProceed):
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case isErrno:
		response.errno = -int32(errno)
	case err != nil:
		response.errno = -int32(unix.EPERM)
	}
	_, _ = c.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // the caller may have been killed
}

// later answers with the result of work that may wait, unless too many calls are waiting.
func (c *call) later(work func() error) (taken bool) {
	select {
	case c.waiting <- struct{}{}:
		go func() {
			c.answer(work())
			<-c.waiting
		}()
		return true
	default:
		return false
	}
}

// give copies fd into the caller: as number at, or else as the call's result.
func (c *call) give(fd, at, openFlags int) error {
	request := struct { // seccomp_notif_addfd
		id                        uint64
		flags, from, to, newFlags uint32
	}{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, from: uint32(fd), newFlags: uint32(openFlags & unix.O_CLOEXEC)}
	if at >= 0 {
		request.flags, request.to = unix.SECCOMP_ADDFD_FLAG_SETFD, uint32(at)
	}
	// A kernel may count an interrupted hand-over as the answer, and the call would return descriptor 0.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.Sigset_t
	if unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, &before) == nil {
		defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	}
	_, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
	if err == nil && at < 0 {
		return errAnswered
	}
	return err
}

// read copies from the caller's memory, and returns how much there was.
func read(tid int, address uint64, into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	local := unix.Iovec{Base: &into[0]}
	local.SetLen(len(into))
	return unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
}

func (c *call) bytes(arg int, into []byte) error {
	n, err := read(int(c.tid), c.args[arg], into)
	if err == nil && n < len(into) {
		return unix.EFAULT
	}
	return err
}

func (c *call) text(arg int) (string, error) {
	var buffer [unix.PathMax]byte
	for _, size := range []int{256, len(buffer)} {
		n, err := read(int(c.tid), c.args[arg], buffer[:size])
		if err != nil {
			return "", err
		}
		if end := bytes.IndexByte(buffer[:n], 0); end >= 0 {
			return string(buffer[:end]), nil
		}
	}
	return "", unix.ENAMETOOLONG
}
