//go:build amd64 || arm64

package broker

import (
	"bytes"
	"cmp"
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/keep"
	"github.com/mitten/mitten/internal/pid1/notify"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/internal/pid1/seccomp"
)

// maxWaiting bounds the calls that wait for a busy server or a child's end, each of which takes a thread.
const maxWaiting = 256

// Setup is what a broker answers with.
type Setup struct {
	Listener int
	Table    procs.Table
	Keeper   *keep.Keeper
	// Network leads to the supervisor's gateway. Landlock is set where there are no namespaces.
	Network  *wire.Conn
	Landlock *wire.Landlock
	// Runtime says that the callers are an OCI runtime's, with no Landlock behind the broker and no marks.
	Runtime bool
	// Users says that the callers may be any of an image's users.
	Users bool
	// Barred holds the bits that no file of the host's may be given.
	Barred uint32
}

type broker struct {
	Setup
	waiting chan struct{}
	// forwarded holds the calls that wait for the supervisor.
	forwarded sync.Map
}

// A worker is the thread that takes calls. It has a umask of its own, to stand in for each caller's.
type worker struct {
	umask int
	// status is that of the thread tid, in /proc.
	status int
	tid    int
	text   []byte
	// identity is whose it has taken, if it has.
	identity *identity
	// shares says that the umask is the process's and must stay as it is: a container's profile refuses unshare.
	shares bool
	// relieved says that another has taken over, because this one's call is slow.
	relieved bool
}

// call is one system call. Its thread is stopped until it is answered.
type call struct {
	notify.Call
	*broker
	worker *worker
}

// Results that are not a call's own.
var (
	errProceed  = errors.New("the kernel carries the call out")
	errAnswered = errors.New("the call has its answer, or will")
)

// Serve starts answering the calls on a seccomp listener, for good. Should that end, they fail with ENOSYS.
func Serve(setup Setup) error {
	if _, err := unix.Getrandom(marker[:], 0); err != nil {
		return err
	}
	b := &broker{Setup: setup, waiting: make(chan struct{}, maxWaiting)}
	if b.Network != nil {
		go b.passAnswers()
	}
	// Since Linux 6.6 the caller can hand us its CPU, which saves two wake-ups.
	_ = unix.IoctlSetInt(b.Listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	go b.work()
	return nil
}

func (b *broker) work() {
	runtime.LockOSThread() // and never unlocked, so the thread ends with it
	w := &worker{umask: -1, status: -1}
	if w.shares = unix.Unshare(unix.CLONE_FS) != nil; w.shares {
		w.umask = w.umaskOf(b.Table.FD, unix.Gettid())
	}
	var err error
	for !w.relieved && (err == nil || errors.Is(err, unix.ENOENT)) { // which says that a signal has ended the call
		c := &call{broker: b, worker: w}
		if err = notify.Ioctl(uintptr(b.Listener), unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.Call)); err == nil {
			c.answer(c.handle())
		}
	}
	if _ = unix.Close(w.status); w.relieved {
		<-b.waiting
	} else {
		_ = unix.Close(b.Listener)
	}
}

// waits has another worker take the next calls, unless too many wait already.
func (c *call) waits() {
	if c.worker.relieved {
		return
	}
	select {
	case c.waiting <- struct{}{}:
		c.worker.relieved = true
		go c.work()
	default:
	}
}

func (c *call) handle() error {
	if name, forbidden := seccomp.Forbidden[uint32(c.Number)]; forbidden {
		return c.forbid(name)
	}
	switch c.Number {
	case unix.SYS_CLONE, unix.SYS_UNSHARE:
		return c.forbid("unshare")
	case unix.SYS_KILL:
		return c.kill()
	case unix.SYS_FCNTL:
		return c.onProcessOrGroup(c.int(2))
	case unix.SYS_TKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETPARAM,
		unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETATTR, unix.SYS_PRLIMIT64:
		return c.onProcess(c.int(0))
	case unix.SYS_TGKILL, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET:
		return c.onProcess(c.int(1))
	case unix.SYS_SOCKET:
		return c.socket()
	case unix.SYS_CONNECT:
		return c.connect()
	case unix.SYS_IOCTL:
		return c.openTerminal()
	default:
		c.Keeper.Publish()
		if err := c.takeIdentity(); err != nil {
			return err
		}
		return c.handleWrite()
	}
}

func (c *call) forbid(name string) error {
	c.Keeper.Forbidden(c.mark(), name)
	return unix.EPERM
}

func (c *call) int(arg int) int { return int(int32(c.Args[arg])) }

func (c *call) answer(err error) {
	switch errno, isErrno := errors.AsType[unix.Errno](err); {
	case errors.Is(err, errAnswered):
	case errors.Is(err, errProceed):
		c.Respond(uintptr(c.Listener), 0, 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE)
	case isErrno || err == nil:
		c.Respond(uintptr(c.Listener), 0, errno, 0)
	default:
		c.Respond(uintptr(c.Listener), 0, unix.EPERM, 0)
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
	if at >= 0 {
		_, err := c.addFD(fd, at, unix.SECCOMP_ADDFD_FLAG_SETFD, openFlags)
		return err
	}
	_, err := c.addFD(fd, 0, unix.SECCOMP_ADDFD_FLAG_SEND, openFlags)
	return cmp.Or(err, errAnswered)
}

func (c *call) addFD(fd, at int, flags uint32, openFlags int) (int, error) {
	request := struct { // seccomp_notif_addfd
		id                        uint64
		flags, from, to, newFlags uint32
	}{c.ID, flags, uint32(fd), uint32(at), uint32(openFlags & unix.O_CLOEXEC)}
	// A kernel may count an interrupted hand-over as the answer, and the call would return descriptor 0.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.Sigset_t
	if unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, &before) == nil {
		defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	}
	number, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c.Listener), unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&request)))
	if errno != 0 {
		return -1, errno
	}
	return int(number), nil
}

// isHeld reports whether the call is still held.
func (c *call) isHeld() bool {
	return notify.Ioctl(uintptr(c.Listener), unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.ID)) == nil
}

func (c *call) bytes(arg int, into []byte) error {
	n, err := notify.Read(int(c.TID), c.Args[arg], into)
	if err == nil && n < len(into) {
		return unix.EFAULT
	}
	return err
}

func (c *call) text(arg int) (string, error) {
	for _, size := range []int{256, unix.PathMax} {
		buffer := make([]byte, size)
		n, err := notify.Read(int(c.TID), c.Args[arg], buffer)
		if err != nil {
			return "", err
		}
		if end := bytes.IndexByte(buffer[:n], 0); end >= 0 {
			return string(buffer[:end]), nil
		}
	}
	return "", unix.ENAMETOOLONG
}
