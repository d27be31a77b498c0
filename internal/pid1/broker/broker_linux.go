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
	"github.com/mitten/mitten/internal/pid1/notify"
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

// call is one system call. Its thread is stopped until it is answered.
type call struct {
	notify.Call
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
	err := notify.Ioctl(uintptr(b.listener), unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.Call))
	if err == nil {
		c.answer(c.handle())
	}
	return err == nil || errors.Is(err, unix.ENOENT) // which says that a signal has ended the call
}

func (c *call) handle() error {
	switch c.Number {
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
		if c.Args[1] == 0 {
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

func (c *call) int(arg int) int { return int(int32(c.Args[arg])) }

func (c *call) answer(err error) {
	switch errno, isErrno := errors.AsType[unix.Errno](err); {
	case errors.Is(err, errAnswered):
	case errors.Is(err, errProceed):
		c.Respond(uintptr(c.listener), 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE)
	case isErrno || err == nil:
		c.Respond(uintptr(c.listener), errno, 0)
	default:
		c.Respond(uintptr(c.listener), unix.EPERM, 0)
	}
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
	}{id: c.ID, flags: unix.SECCOMP_ADDFD_FLAG_SEND, from: uint32(fd), newFlags: uint32(openFlags & unix.O_CLOEXEC)}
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
	err := notify.Ioctl(uintptr(c.listener), unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
	if err == nil && at < 0 {
		return errAnswered
	}
	return err
}

func (c *call) bytes(arg int, into []byte) error {
	n, err := notify.Read(int(c.TID), c.Args[arg], into)
	if err == nil && n < len(into) {
		return unix.EFAULT
	}
	return err
}

func (c *call) text(arg int) (string, error) {
	var buffer [unix.PathMax]byte
	for _, size := range []int{256, len(buffer)} {
		n, err := notify.Read(int(c.TID), c.Args[arg], buffer[:size])
		if err != nil {
			return "", err
		}
		if end := bytes.IndexByte(buffer[:n], 0); end >= 0 {
			return string(buffer[:end]), nil
		}
	}
	return "", unix.ENAMETOOLONG
}
