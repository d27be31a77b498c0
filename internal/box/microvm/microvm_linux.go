//go:build amd64 || arm64

package microvm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/internal/box/stream"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// Backend starts sandboxes in virtual machines.
type Backend struct {
	Settings boot.Settings
	// Pool, unless nil, may have a guest that has booted already.
	Pool *Pool
}

type instance struct {
	*stage
	machine  *machine
	watchdog *limits.Watchdog
	policy   policy.Policy
	settings boot.Settings
	parts    boot.Parts
	size     size
	// warm is nil if it has booted its own machine.
	warm *warmGuest
}

// Start builds a sandbox.
func (b Backend) Start(ctx context.Context, spec backend.Spec) (backend.Instance, error) {
	i, err := b.startOnce(ctx, spec)
	// Now and then an emulated kernel faults in its own start-up, for no known reason. Nothing has run by then.
	if first := err; err != nil && ctx.Err() == nil && i.machine != nil && i.machine.faultedInBoot {
		if i, err = b.startOnce(ctx, spec); err == nil {
			i.Planned.Notices = append(i.Planned.Notices, "the emulated guest booted at the second try: "+first.Error())
		} else {
			err = fmt.Errorf("at the second try too, %w", err)
		}
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return i, nil
}

// startOnce has closed the instance if it fails.
func (b Backend) startOnce(ctx context.Context, spec backend.Spec) (*instance, error) {
	i := &instance{stage: new(stage), policy: spec.Policy, settings: b.Settings, size: sizeFor(spec.Policy.Limits)}
	err := i.start(ctx, spec, b.Pool)
	if err != nil {
		if i.Client != nil {
			i.Client.End(nil)
			i.Wait()
		}
		i.Close()
	}
	return i, err
}

// contents is what every machine boots.
func contents() boot.Contents {
	return boot.Contents{Init: path.Base(pid1.MachineName), Modules: []string{"virtio_mmio", "virtio_pci", "virtio_console", "virtiofs"}}
}

func (i *instance) start(ctx context.Context, spec backend.Spec, pool *Pool) (err error) {
	if err := hostCanServe(); err != nil {
		return err
	}
	if i.parts, err = boot.Find(i.settings); err != nil {
		return err
	}
	if err := i.launch(spec, i.parts); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { i.Client.End(ctx.Err()) })()
	server, err := newProgram(ctx, "virtiofsd", i.parts.Virtiofsd)
	if err != nil {
		return err
	}
	// Each mount has a device number of its own in a guest, so git would not look above a workspace that is a subfolder.
	i.Planned.Env = slices.Insert(i.Planned.Env, 0, "GIT_DISCOVERY_ACROSS_FILESYSTEM=1")
	setup := guestSetup(i.Planned, i.policy)
	connect := i.bootOwn
	if i.warm = pool.take(ctx, modelFor(i.settings, i.parts, i.policy.Limits)); i.warm != nil {
		connect = i.adoptWarm
	}
	scratch, err := connect(ctx, spec, server)
	if err != nil {
		return err
	}
	setup.NoSetgid = i.Planned.Setup.NoSetgid
	if !i.Planned.Setup.Become && setup.Image == nil {
		setup.Guest.Machine.UID, setup.Guest.Machine.GID = os.Geteuid(), os.Getegid()
	}
	guest := i.machine.guest
	listed := stream.Literals(i.policy.Network)
	guest.Connect(intercept.NewPortProxy(spec.Gateway, spec.Observer, stream.Ports(i.policy.Network), listed))
	setup.Guest.Listen = slices.Collect(maps.Keys(listed))
	if i.policy.Network.Full {
		i.Planned.Notices = append(i.Planned.Notices, fullNetwork.Detail+"; "+fullNetwork.Fix)
	}
	if err := i.machine.step(mountRequest()); err != nil {
		return fmt.Errorf("the virtual machine did not mount its files: %w", err)
	}
	if err := i.machine.step(&wire.Message{Op: wire.OpSetup, Setup: setup}); err != nil {
		return fmt.Errorf("the virtual machine did not build its sandbox: %w", err)
	}
	// The stage's cgroups bound the whole machine. The watchdog should act first, since it ends only a command.
	i.Mounts.LookUp = guest.Lacks
	i.watchdog = limits.NewWatchdog(i.policy.Limits, &limits.Group{CPUs: i.Group.CPUs}, guest, scratch)
	i.watchdog.Guest = true
	return nil
}

// bootOwn builds the stage, and boots a machine in it that has the shares. It returns the private tmpfs, or -1.
func (i *instance) bootOwn(ctx context.Context, spec backend.Spec, server program) (scratch int, err error) {
	image, err := i.parts.Build(spec.Plan.State, contents())
	if err != nil {
		return -1, err
	}
	defer image.Close()
	qemu, err := newQEMU(ctx, i.parts, image, i.settings.Emulated(), i.size)
	if err != nil {
		return -1, err
	}
	if scratch, err = i.build(spec, i.size.backstop(i.policy.Limits), qemu, server); err != nil {
		return -1, err
	}
	if i.machine, err = newMachine(i.kill, i.working); err != nil {
		return -1, err
	}
	shares, err := i.serveShares(server)
	defer wire.CloseAll(shares)
	if err != nil {
		return -1, i.machine.fail(err)
	}
	return scratch, i.machine.boot(i.stage, qemu.withShares(), shares, i.settings.Emulated())
}

// These are an Instance's methods.
func (i *instance) PID1() *wire.Client         { return i.machine.pid1 }
func (i *instance) Processes() procs.View      { return i.machine.guest }
func (i *instance) Watchdog() *limits.Watchdog { return i.watchdog }

func (i *instance) Spawn(r *wire.Request, m *wire.Message) (*wire.Message, func(), error) {
	return i.machine.guest.Spawn(r, m)
}

func (i *instance) Dial(ctx context.Context, port int) (net.Conn, error) {
	return i.machine.guest.Dial(ctx, port)
}

// kill kills a stage, and with it its programs. It may be dead already.
func (s *stage) kill() {
	_ = s.WhileOpen(func() error { return unix.PidfdSendSignal(s.PidFD, unix.SIGKILL, nil, 0) })
}

// working reports whether a thread of a stage's programs runs, or waits for a CPU or a disk.
func (s *stage) working() (found bool) {
	_ = s.WhileOpen(func() error { // one that is closed has no programs
		found = s.proc.Working()
		return nil
	})
	return found
}

func (i *instance) Close() {
	if i.warm != nil {
		i.warm.close()
	} else if i.machine != nil {
		i.machine.close()
	}
	i.stage.Close()
}
