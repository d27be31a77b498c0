//go:build amd64 || arm64

package launch

import (
	"runtime"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/vfork"
)

// Child is a first process that has none of our environment. Its descriptors are the caller's.
type Child struct {
	PID, PidFD int
	// Socket leads to the child's descriptor 3, and Stderr to the three below. Neither blocks.
	Socket, Stderr int
}

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// setupCapabilities are what PID 1 keeps across its exec, in its own namespaces, until it has built them.
var setupCapabilities = []int{
	unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETPCAP,
	unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_DAC_OVERRIDE, unix.CAP_SYS_PTRACE,
	unix.CAP_CHOWN, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SYS_RESOURCE, // for an image's root, and its broker
	unix.CAP_SETFCAP, // for a stage, to map user 0 into the runtime's namespace
}

// InNamespaces starts PID 1 of fresh namespaces. name is its argv[0], which chooses its entry point.
// more are capabilities that it needs beside those of a sandbox's set-up.
func InNamespaces(name string, more ...int) (Child, error) {
	return begin(name, namespaces, func(script *vfork.Script) { keepCapabilities(script, slices.Concat(setupCapabilities, more)) })
}

// OnHost starts a first process with no namespaces. prepare adds to what it does before its exec.
func OnHost(name string, prepare func(*vfork.Script)) (Child, error) { return begin(name, 0, prepare) }

// Environment is all that PID 1 starts with. A fixed GOMAXPROCS also keeps Go from holding the host's cgroup files open.
func Environment() []string {
	return []string{"GOMAXPROCS=" + strconv.Itoa(max(2, min(runtime.NumCPU(), 8))), "GODEBUG=containermaxprocs=0,updatemaxprocs=0"}
}

func keepCapabilities(script *vfork.Script, capabilities []int) {
	var kept uint32
	for _, capability := range capabilities {
		kept |= 1 << capability
	}
	script.Call("keep capabilities", unix.SYS_CAPSET,
		unsafe.Pointer(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		unsafe.Pointer(&[2]unix.CapUserData{{Effective: kept, Permitted: kept, Inheritable: kept}}))
	for _, capability := range capabilities {
		script.Call("keep a capability", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
}

// The parent-death signal fires when the thread that forked ends, so every
// first process is forked by one that never does.
var forkingThread = sync.OnceValue(vfork.NewThread)

func begin(name string, flags uintptr, prepare func(*vfork.Script)) (child Child, err error) {
	forkingThread().Do(func() { child, err = start(name, flags, prepare) })
	return child, err
}

func start(name string, flags uintptr, prepare func(*vfork.Script)) (_ Child, err error) {
	c := Child{PidFD: -1, Socket: -1, Stderr: -1}
	defer func() {
		if err != nil {
			c.Discard()
		}
	}()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Child{}, err
	}
	defer unix.Close(pair[1])
	c.Socket = pair[0]
	if err := unix.SetNonblock(c.Socket, true); err != nil {
		return Child{}, err
	}
	var stderr [2]int
	if err := unix.Pipe2(stderr[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return Child{}, err
	}
	defer unix.Close(stderr[1])
	c.Stderr = stderr[0]

	fds, env := []int{stderr[1], stderr[1], stderr[1], pair[1]}, Environment()
	if deadline, err := watchTimer(); err != nil {
		return Child{}, err
	} else if deadline >= 0 {
		defer unix.Close(deadline)
		fds, env = append(fds, deadline), append(env, "MITTEN_DEADLINE=1")
	}

	var script vfork.Script
	script.Call("start a session", unix.SYS_SETSID)
	// By way of high numbers, in case these are themselves among the low ones.
	copies := make([]vfork.Result, len(fds))
	for i, fd := range fds {
		copies[i] = script.Call("copy a descriptor", unix.SYS_FCNTL, fd, unix.F_DUPFD_CLOEXEC, len(fds))
	}
	for to, from := range copies {
		script.Call("place a descriptor", unix.SYS_DUP3, from, to, 0)
	}
	prepare(&script)
	script.Exec("/proc/self/exe", []string{name}, env)
	if c.PID, err = script.Start(flags); err != nil {
		return Child{}, err
	}
	if c.PidFD, err = unix.PidfdOpen(c.PID, 0); err != nil {
		return Child{}, err
	}
	return c, nil
}

// Discard ends a child that has had no set-up, and closes its descriptors.
func (c Child) Discard() {
	if c.PID > 0 {
		_ = unix.Kill(c.PID, unix.SIGKILL) // the pid is ours until it is reaped
		vfork.Reap(c.PID)
	}
	for _, fd := range []int{c.PidFD, c.Socket, c.Stderr} {
		_ = unix.Close(fd) // or it was never opened
	}
}
