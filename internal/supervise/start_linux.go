//go:build amd64 || arm64

package supervise

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/backlog"
	"github.com/mitten/mitten/internal/confine"
	"github.com/mitten/mitten/internal/confine/procs"
	"github.com/mitten/mitten/internal/confine/vfork"
	"github.com/mitten/mitten/internal/confine/wire"
	"github.com/mitten/mitten/internal/layout"
	"github.com/mitten/mitten/internal/limits"
	"github.com/mitten/mitten/internal/shortage"
	"github.com/mitten/mitten/policy"
)

// Start builds a sandbox. ctx bounds the start alone.
func Start(ctx context.Context, p policy.Policy, o Options) (*Box, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	if o.Isolation != "" && !slices.Contains(Kinds, o.Isolation) {
		return nil, fmt.Errorf("there is no %q isolation", o.Isolation)
	}
	started, err := takeRoom()
	if err != nil {
		return nil, err
	}
	defer started()
	short := shortage.Watch()
	b, err := start(ctx, p, o)
	if err != nil {
		return nil, err
	}
	if err := short(); err != nil {
		_ = b.Close()
		return nil, fmt.Errorf("cannot start a sandbox: %w", err)
	}
	return b, nil
}

func start(ctx context.Context, p policy.Policy, o Options) (*Box, error) {
	b := &Box{limits: p.Limits, done: make(chan struct{}), pending: map[uint64]*request{}}
	b.running, b.kept, b.backlogs = map[uint64]*Process{}, map[uint64]bool{}, map[uint64]*backlog.Log{}
	b.limits.Tmp = layout.ScratchSize(p.Limits)
	if o.Isolation == GVisor {
		var err error
		if b.guest, err = b.newGuest(p); err != nil {
			return nil, err
		}
	}
	if o.Isolation == Landlock {
		return b.startLandlock(ctx, p, o)
	}
	// PID 1 boots while the plan is worked out.
	if err := b.launch(); err != nil {
		b.release()
		return nil, &setupError{fmt.Errorf("make namespaces: %w", err)}
	}
	go b.receive()
	if err := b.build(ctx, p, o); err != nil {
		_ = b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Box) build(ctx context.Context, p policy.Policy, o Options) error {
	network, err := b.openGateway(p, o)
	if err != nil {
		return err
	}
	b.plan, err = layout.New(p, layout.Options{
		Name: o.Name, Owner: o.Owner, State: o.State, Protected: o.Protected, Output: o.Output, OutputAt: OutputDir, Network: network,
	})
	if err != nil {
		return err
	}
	if b.guest != nil {
		return b.guest.build(ctx, p, o)
	}
	setup := &b.plan.Setup
	trees, err := b.chooseUser()
	defer wire.CloseAll(trees)
	if err != nil {
		return &setupError{fmt.Errorf("map the user: %w", err)}
	}

	b.group = limits.NewGroup(p.Limits)
	if err := b.group.Adopt(b.pid); err != nil {
		return &setupError{fmt.Errorf("join a cgroup: %w", err)}
	}
	setup.Cgroups, setup.SharesMemory = len(b.group.Join), b.group.Memory == "v2"
	setup.OpenFiles, setup.FileSize = uint64(p.Limits.OpenFiles), uint64(p.Limits.FileSize)
	if b.group.Processes == "" {
		setup.Processes = uint64(p.Limits.Processes)
	}

	defer context.AfterFunc(ctx, func() { b.end(ctx.Err()) })()
	r := b.newRequest()
	defer b.forget(r)
	reply, err := b.exchange(r, &wire.Message{Op: wire.OpSetup, Setup: setup, FDs: slices.Concat(trees, b.group.Join)})
	if err != nil {
		return errors.Join(ctx.Err(), err)
	}
	if reply.Failure != nil {
		wire.CloseAll(reply.FDs)
		return &setupError{failureError{reply.Failure}}
	}
	if err := b.intercept(p, reply.FDs); err != nil {
		return err
	}
	return b.attach(p)
}

// attach opens our windows on the finished sandbox, and puts up its guards.
// No command has run yet, so what lies at these paths is what PID 1 mounted.
func (b *Box) attach(p policy.Policy) error {
	root, err := b.open(unix.AT_FDCWD, "/proc/"+strconv.Itoa(b.pid)+"/root")
	if err != nil {
		return &setupError{fmt.Errorf("open the sandbox's root: %w", err)}
	}
	proc, err := b.open(root, "proc")
	if err != nil {
		return &setupError{fmt.Errorf("open the sandbox's /proc: %w", err)}
	}
	scratch := -1
	if p.Flags.AllowTmp {
		scratch, _ = b.open(root, "dev/shm")
	}
	b.table = procs.Table{FD: proc}
	b.watchdog = limits.NewWatchdog(p.Limits, b.group, b.table, scratch)
	b.keeper = newKeeper(b.plan, root, b.pidfd)
	return b.guard(false)
}

func (b *Box) open(dir int, path string) (int, error) {
	fd, err := unix.Openat(dir, path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		b.fds = append(b.fds, fd)
	}
	return fd, err
}

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// setupCapabilities are what PID 1 keeps across its exec, in its own namespaces, until it has built them.
var setupCapabilities = []int{
	unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETPCAP,
	unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_DAC_OVERRIDE,
	unix.CAP_SETFCAP, // for a stage, to map user 0 into the runtime's namespace
}

// launch starts this program again as PID 1 of fresh namespaces.
func (b *Box) launch() error { return b.launchAs(confine.Name, namespaces, keepCapabilities) }

func keepCapabilities(script *vfork.Script) {
	var kept uint32
	for _, capability := range setupCapabilities {
		kept |= 1 << capability
	}
	script.Call("keep capabilities", unix.SYS_CAPSET,
		unsafe.Pointer(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		unsafe.Pointer(&[2]unix.CapUserData{{Effective: kept, Permitted: kept, Inheritable: kept}}))
	for _, capability := range setupCapabilities {
		script.Call("keep a capability", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
}

// launchAs starts this program again. It has none of our environment, and waits for its set-up.
func (b *Box) launchAs(name string, flags uintptr, prepare func(*vfork.Script)) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[1])
	if err := unix.SetNonblock(pair[0], true); err != nil {
		return errors.Join(err, unix.Close(pair[0]))
	}
	if b.conn, err = wire.NewConn(pair[0], wire.NetworkFDs); err != nil {
		return err
	}
	var stderr [2]int
	if err := unix.Pipe2(stderr[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return err
	}
	defer unix.Close(stderr[1])
	b.stderr, b.fds = stderr[0], append(b.fds, stderr[0])

	var script vfork.Script
	script.Call("start a session", unix.SYS_SETSID)
	// By way of high numbers, in case these two are themselves below 4.
	socket := script.Call("copy the socket", unix.SYS_FCNTL, pair[1], unix.F_DUPFD_CLOEXEC, 4)
	pipe := script.Call("copy the pipe", unix.SYS_FCNTL, stderr[1], unix.F_DUPFD_CLOEXEC, 4)
	for to, from := range []vfork.Result{pipe, pipe, pipe, socket} {
		script.Call("place a descriptor", unix.SYS_DUP3, from, to, 0)
	}
	prepare(&script)
	// A fixed GOMAXPROCS also keeps Go from holding the host's cgroup files open.
	script.Exec("/proc/self/exe", []string{name},
		[]string{"GOMAXPROCS=" + strconv.Itoa(max(2, min(runtime.NumCPU(), 8))), "GODEBUG=containermaxprocs=0,updatemaxprocs=0"})

	onLastingThread(func() { b.pid, err = script.Start(flags) })
	if err == nil {
		if b.pidfd, err = unix.PidfdOpen(b.pid, 0); err == nil {
			b.fds = append(b.fds, b.pidfd)
			return nil
		}
	}
	if b.pid != 0 {
		_ = unix.Kill(b.pid, unix.SIGKILL)
		vfork.Reap(b.pid)
	}
	return err
}

// The parent-death signal fires when the thread that forked ends, so every
// PID 1 is forked by one that never does.
var lastingThread = sync.OnceValue(func() chan func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

func onLastingThread(job func()) {
	done := make(chan struct{})
	lastingThread() <- func() {
		defer close(done)
		job()
	}
	<-done
}

// failureError is a failure that PID 1 reported.
type failureError struct{ *wire.Failure }

func (e failureError) Error() string { return printable(e.Step, 1000) }
func (e failureError) Unwrap() error { return unix.Errno(e.Errno) }
