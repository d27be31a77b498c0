//go:build amd64 || arm64

package backend

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/internal/pid1/vfork"
	"github.com/mitten/mitten/policy"
)

// Local is the part of an [Instance] whose first process is a child of this one.
type Local struct {
	launch.Child
	Client  *wire.Client
	Planned *plan.Plan
	Group   *limits.Group
	Table   procs.View
	Limits  *limits.Watchdog
	// Beside, if set before SetUp, is a group with the same bounds that the commands should share.
	Beside *limits.Group

	// mu keeps Close from taking a descriptor that is in use.
	mu     sync.Mutex
	fds    []int
	closed bool
}

// Adopt takes over a first process that has just been launched. kill starts the end of the sandbox.
func (l *Local) Adopt(child launch.Child, kill func()) error {
	conn, err := wire.NewConn(child.Socket, wire.NetworkFDs)
	if err != nil {
		child.Socket = -1
		child.Discard()
		return err
	}
	l.Child, l.fds = child, append(l.fds, child.PidFD, child.Stderr)
	l.Client = wire.NewClient(conn, kill, func() (words string) {
		_ = l.WhileOpen(func() error {
			text := make([]byte, 300)
			n, _ := unix.Read(l.Stderr, text)
			words = string(text[:max(n, 0)])
			return nil
		})
		return words
	})
	return nil
}

// Kill kills the first process, which may be dead already.
func (l *Local) Kill() { _ = unix.PidfdSendSignal(l.PidFD, unix.SIGKILL, nil, 0) }

// WhileOpen runs f, which may use the descriptors, unless they are closed.
func (l *Local) WhileOpen(f func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return wire.ErrGone
	}
	return f()
}

// OpenFolder opens a folder for as long as the sandbox lasts.
func (l *Local) OpenFolder(dir int, path string) (int, error) {
	fd, err := unix.Openat(dir, path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		l.fds = append(l.fds, fd)
	}
	return fd, err
}

// SetUp sends PID 1 the plan, and makes the cgroups while it works. Every command is then under
// the limits. It returns the reply's descriptors. ownUser says that commands have a user namespace,
// without which RLIMIT_NPROC would count all of the user's processes.
func (l *Local) SetUp(bounds policy.Limits, fds []int, ownUser bool) ([]int, error) {
	setup := &l.Planned.Setup
	setup.OpenFiles, setup.FileSize = uint64(bounds.OpenFiles), uint64(bounds.FileSize)
	r := l.Client.NewRequest()
	defer l.Client.Forget(r)
	if err := l.Client.Send(r, &wire.Message{Op: wire.OpSetup, Setup: setup, FDs: fds}); err != nil {
		return nil, err
	}
	unjoined := l.joinGroup(bounds)
	reply, err := l.Client.Await(r)
	if err != nil {
		return nil, err
	}

	cgroups := &wire.Cgroups{SharesMemory: l.Group.Memory == "v2"}
	if l.Group.Processes == "" && ownUser {
		cgroups.Processes = uint64(bounds.Processes)
	}
	switch {
	case reply.Failure != nil:
		err = reply.Failure
	case unjoined != nil:
		err = fmt.Errorf("join a cgroup: %w", unjoined)
	default:
		err = l.Client.Tell(&wire.Message{Op: wire.OpCgroups, Cgroups: cgroups, FDs: l.Group.Join})
	}
	if err != nil {
		wire.CloseAll(reply.FDs)
		return nil, err
	}
	return reply.FDs, nil
}

func (l *Local) joinGroup(bounds policy.Limits) error {
	if l.Beside != nil {
		if l.Group = l.Beside.Share(l.PID); l.Group != nil {
			return nil
		}
	}
	l.Group = limits.NewGroup(bounds)
	return l.Group.Adopt(l.PID)
}

// LimitChecks says how the three limits that a cgroup can bind are held. watched stands in for one on processes.
func (l *Local) LimitChecks(bounds policy.Limits, watched string) []Check {
	return []Check{
		l.LimitCheck("memory", l.Group.Memory, bounds.Memory > 0, "a watchdog, which a burst can overshoot"),
		l.LimitCheck("processes", l.Group.Processes, bounds.Processes > 0, watched),
		l.LimitCheck("cpus", l.Group.CPUs, true, "a watchdog that pauses processes"),
	}
}

// LimitCheck says how one limit is held, given the version of its cgroup if it has one.
func (l *Local) LimitCheck(name, cgroup string, set bool, fallback string) Check {
	switch {
	case !set:
		return OK(name, "the policy sets no limit")
	case cgroup != "":
		return OK(name, l.Group.Origin(cgroup))
	default:
		lack := l.Group.Lack()
		return Weaker(name, fallback+"; "+lack.Why, lack.Fix)
	}
}

// These are an [Instance]'s methods.
func (l *Local) PID1() *wire.Client         { return l.Client }
func (l *Local) Plan() *plan.Plan           { return l.Planned }
func (l *Local) Watchdog() *limits.Watchdog { return l.Limits }
func (l *Local) Processes() procs.View      { return l.Table }
func (l *Local) Wait()                      { vfork.Reap(l.PID) }

// Spawn hands the descriptors themselves to PID 1, so there is nothing to flush.
func (l *Local) Spawn(r *wire.Request, m *wire.Message) (*wire.Message, func(), error) {
	reply, err := l.Client.Exchange(r, m)
	return reply, func() {}, err
}

// Close frees what it holds so far.
func (l *Local) Close() {
	if l.Client != nil {
		l.Client.Hangup()
	}
	if l.Planned != nil {
		l.Planned.Close()
	}
	if l.Group != nil {
		l.Group.Close()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	wire.CloseAll(l.fds)
	l.closed = true
}

// Abandon ends an instance whose start has failed.
func Abandon(i Instance) {
	if pid1 := i.PID1(); pid1 != nil {
		pid1.End(nil)
		i.Wait()
	}
	i.Close()
}
