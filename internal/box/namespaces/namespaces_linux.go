//go:build amd64 || arm64

package namespaces

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// Backend starts sandboxes in namespaces.
type Backend struct{}

// Check refuses nothing: this kind is the measure of the others.
func (Backend) Check(policy.Policy) []backend.Check { return nil }

// Probe likewise finds nothing weaker.
func (Backend) Probe() []backend.Check { return nil }

// Base is a first process in fresh namespaces. The gVisor kind builds on it too.
type Base struct {
	backend.Local
	Mounts *MountGuard
	// whyRoot is set when root's sandbox has to run as root.
	whyRoot error
}

// Launch starts the first process under one of PID 1's names, and plans while it boots.
func (b *Base) Launch(name string, spare *launch.Spare, spec backend.Spec, receive func(*wire.Client)) error {
	if err := backend.CanReadCalls(2); err != nil {
		return err
	}
	child, err := spare.Take(name)
	if err == nil {
		err = b.Adopt(child, b.Kill)
	}
	if err != nil {
		return StartError(fmt.Errorf("make namespaces: %w", err))
	}
	receive(b.Client)
	b.Planned, err = plan.New(spec.Policy, spec.Plan)
	return err
}

// Attach opens the finished root, which lies at prefix in the first process's own, and makes its guard.
// No command has run yet, so what lies there is what that process mounted. scratch is the private tmpfs, or -1.
func (b *Base) Attach(p policy.Policy, prefix string) (root, scratch int, err error) {
	if root, err = b.OpenFolder(unix.AT_FDCWD, "/proc/"+strconv.Itoa(b.PID)+"/root"+prefix); err != nil {
		return -1, -1, StartError(fmt.Errorf("open the sandbox's root: %w", err))
	}
	scratch = -1
	if p.Flags.AllowTmp {
		scratch, _ = b.OpenFolder(root, "dev/shm")
	}
	b.Mounts = newMountGuard(b.Planned, root, b.PidFD, prefix)
	return root, scratch, nil
}

// Guard is an Instance's method.
func (b *Base) Guard() backend.Guard { return b.Mounts }

// RootChecks says as whom root's commands run.
func (b *Base) RootChecks() []backend.Check {
	switch {
	case b.whyRoot != nil:
		detail := fmt.Sprintf("commands run as root without capabilities, and each start searches the system for root's files to hide (%v)", b.whyRoot)
		return []backend.Check{backend.Weaker("root", detail, "run Mitten as an ordinary user")}
	case os.Geteuid() == 0:
		return []backend.Check{backend.OK("root", "commands run as an unprivileged user of the host, through idmapped mounts")}
	}
	return nil
}

type instance struct {
	Base
	limits      policy.Limits
	interceptor *intercept.Interceptor
}

// Start builds a sandbox.
func (Backend) Start(ctx context.Context, spec backend.Spec) (backend.Instance, error) {
	i := &instance{limits: spec.Policy.Limits}
	if err := i.start(ctx, spec); err != nil {
		backend.Abandon(i)
		return nil, err
	}
	spec.Spare.Refill(pid1.Name)
	return i, nil
}

func (i *instance) start(ctx context.Context, spec backend.Spec) error {
	if err := i.Launch(pid1.Name, spec.Spare, spec, func(c *wire.Client) { go c.Receive(nil) }); err != nil {
		return err
	}
	trees, err := i.ChooseUser()
	defer wire.CloseAll(trees)
	if err != nil {
		return StartError(fmt.Errorf("map the user: %w", err))
	}
	defer context.AfterFunc(ctx, func() { i.Client.End(ctx.Err()) })()
	calls, network, err := wire.Pair(1)
	if err != nil {
		return StartError(err)
	}
	defer unix.Close(network)
	sockets, err := i.SetUp(i.limits, append(slices.Clip(trees), network, spec.Writes), true)
	if err == nil {
		i.interceptor, err = intercept.Start(spec.Gateway, calls, sockets, i.PID, spec.Observer)
	}
	if err != nil {
		_ = calls.Close()
		return cmp.Or(ctx.Err(), StartError(err))
	}
	root, scratch, err := i.Attach(spec.Policy, "")
	if err != nil {
		return err
	}
	proc, err := i.OpenFolder(root, "proc")
	if err != nil {
		return StartError(fmt.Errorf("open the sandbox's /proc: %w", err))
	}
	i.Table = procs.Table{FD: proc}
	i.Limits = limits.NewWatchdog(i.limits, i.Group, i.Table, scratch)
	return i.Mounts.Raise()
}

func (i *instance) Spawn(r *wire.Request, m *wire.Message) (*wire.Message, func(), error) {
	for _, fd := range m.FDs {
		if i.Planned.Setup.Become && os.Geteuid() == 0 {
			// Otherwise the command could not open /dev/stderr.
			if err := unix.Fchown(fd, owners.Unprivileged, owners.Unprivileged); err != nil {
				return nil, nil, fmt.Errorf("make pipes: %w", err)
			}
		}
	}
	return i.Local.Spawn(r, m)
}

func (i *instance) Report(context.Context, func(...string) (string, error)) []backend.Check {
	abi, _ := landlock.LandlockGetABIVersion() // the sandbox is under it already
	return slices.Concat([]backend.Check{
		backend.OK("namespaces", "user, mount, PID, network, IPC, UTS and cgroup, with a read-only root"),
		backend.OK("privileges", "no capabilities, and no new privileges"),
		backend.OK("landlock", fmt.Sprintf("ABI %d", abi)),
		backend.OK("seccomp", "an allowlist of system calls"),
	}, i.LimitChecks(i.limits, "an rlimit and a watchdog"), []backend.Check{
		backend.OK("other limits", "wall and CPU time by a watchdog; open files and file size by rlimits; /tmp by its tmpfs"),
	}, i.RootChecks())
}

func (i *instance) Close() {
	if i.interceptor != nil {
		i.interceptor.Close()
	}
	i.Local.Close()
}
