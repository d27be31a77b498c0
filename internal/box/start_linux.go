//go:build amd64 || arm64

package box

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/procs"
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
	b.limits.Tmp = plan.ScratchSize(p.Limits)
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
	if err := b.adopt(launch.InNamespaces()); err != nil {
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
	network, err := b.openGateway(p, o, plan.GitSecrets(p, plan.Options{Name: o.Name, State: o.State})...)
	if err != nil {
		return err
	}
	b.plan, err = plan.New(p, plan.Options{
		Name: o.Name, Program: o.Program, Owner: o.Owner, State: o.State, Protected: o.Protected, Output: o.Output, OutputAt: OutputDir, Network: network,
	})
	if err != nil {
		return err
	}
	if b.guest != nil {
		return b.guest.build(ctx, p, o)
	}
	trees, err := b.chooseUser()
	defer wire.CloseAll(trees)
	if err != nil {
		return &setupError{fmt.Errorf("map the user: %w", err)}
	}

	defer context.AfterFunc(ctx, func() { b.end(ctx.Err()) })()
	reply, err := b.setUp(p.Limits, trees)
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

// setUp sends PID 1 the plan, and makes the cgroups while it works. Unless the
// reply holds a failure, every command will then be under the limits.
func (b *Box) setUp(l policy.Limits, fds []int) (*wire.Message, error) {
	setup := &b.plan.Setup
	setup.OpenFiles, setup.FileSize = uint64(l.OpenFiles), uint64(l.FileSize)
	r := b.newRequest()
	defer b.forget(r)
	if err := b.send(r, &wire.Message{Op: wire.OpSetup, Setup: setup, FDs: fds}); err != nil {
		return nil, err
	}
	b.group = limits.NewGroup(l)
	unjoined := b.group.Adopt(b.pid)
	reply, err := b.await(r)
	if err != nil || reply.Failure != nil {
		return reply, err
	}

	cgroups := &wire.Cgroups{SharesMemory: b.group.Memory == "v2"}
	// Without a user namespace, RLIMIT_NPROC would count all of the user's processes.
	if b.group.Processes == "" && b.landlocked == nil {
		cgroups.Processes = uint64(l.Processes)
	}
	if unjoined != nil && b.landlocked != nil {
		err = landlockError("join a cgroup", unjoined)
	} else if unjoined != nil {
		err = &setupError{fmt.Errorf("join a cgroup: %w", unjoined)}
	} else if err = b.conn.Send(&wire.Message{Op: wire.OpCgroups, Cgroups: cgroups, FDs: b.group.Join}); err != nil {
		err = b.lastWords(err)
	}
	if err != nil {
		wire.CloseAll(reply.FDs)
		return nil, err
	}
	return reply, nil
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

// adopt takes over a first process that has just been launched.
func (b *Box) adopt(child launch.Child, err error) error {
	if err != nil {
		return err
	}
	if b.conn, err = wire.NewConn(child.Socket, wire.NetworkFDs); err != nil {
		child.Socket = -1
		child.Discard()
		return err
	}
	b.pid, b.pidfd, b.stderr = child.PID, child.PidFD, child.Stderr
	b.fds = append(b.fds, child.PidFD, child.Stderr)
	return nil
}

// failureError is a failure that PID 1 reported.
type failureError struct{ *wire.Failure }

func (e failureError) Error() string { return printable(e.Step, 1000) }
func (e failureError) Unwrap() error { return unix.Errno(e.Errno) }
