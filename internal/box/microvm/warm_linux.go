//go:build amd64 || arm64

package microvm

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

// A model is all that is settled when a machine boots. A warm guest fits the sandboxes that would boot the same.
type model struct {
	parts    boot.Parts
	emulated bool
	size     size
	bounds   policy.Limits
}

func modelFor(settings boot.Settings, parts boot.Parts, l policy.Limits) model {
	s := sizeFor(l)
	return model{parts, settings.Emulated(), s, s.backstop(l)}
}

// A warmGuest is a machine that boots before its sandbox is known. Its QEMU has a stage of its own, whose policy
// grants nothing. virtiofsd runs in the sandbox's stage as always, and its shares are plugged in later.
type warmGuest struct {
	model   model
	stage   *stage
	qemu    program
	machine *machine
	monitor *monitor
	// taken is closed when it leaves its pool.
	taken chan struct{}
	// served is the sandbox's stage, once there is one.
	served atomic.Pointer[stage]
}

func bootWarm(ctx context.Context, settings boot.Settings, state string, l policy.Limits) (*warmGuest, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := hostCanServe(); err != nil {
		return nil, err
	}
	parts, err := boot.Find(settings)
	if err != nil {
		return nil, err
	}
	g := &warmGuest{model: modelFor(settings, parts, l), stage: new(stage), taken: make(chan struct{})}
	if err := g.boot(ctx, state); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (g *warmGuest) boot(ctx context.Context, state string) error {
	// Nothing in this stage is writable, so its broker needs nobody at the other end.
	unheard, writes, err := wire.Pair(0)
	if err != nil {
		return err
	}
	_ = unheard.Close()
	defer unix.Close(writes)
	spec := backend.Spec{Writes: writes}
	if err := g.stage.launch(spec, g.model.parts); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { g.stage.Client.End(ctx.Err()) })()
	image, err := g.model.parts.Build(state, contents())
	if err != nil {
		return err
	}
	defer image.Close()
	if g.qemu, err = newQEMU(ctx, g.model.parts, image, g.model.emulated, g.model.size); err != nil {
		return err
	}
	if _, err := g.stage.build(spec, g.model.bounds, g.qemu); err != nil {
		return err
	}
	if g.machine, err = newMachine(g.kill, g.working); err != nil {
		return err
	}
	var socket int
	if g.monitor, socket, err = newMonitor(); err != nil {
		return err
	}
	defer unix.Close(socket)
	if err := g.machine.boot(g.stage, g.qemu.withSlots(), []int{socket}, g.model.emulated); err != nil {
		return err
	}
	return g.monitor.call("qmp_capabilities", object{}, nil)
}

// withSlots gives QEMU an empty slot for each share, and a monitor whose socket follows the port.
// The slots are PCI's, since virtio-mmio takes no device after the boot.
func (p program) withSlots() program {
	p = p.with("-machine", "pcie=on", "-chardev", "socket,id=monitor,fd=4", "-mon", "monitor,mode=control")
	for i, tag := range shareTags {
		p = p.with("-device", fmt.Sprintf("pcie-root-port,id=%s,chassis=%d", tag, 1+i))
	}
	return p
}

// adoptWarm is bootOwn for an instance that has taken a warm guest. From here on, each stage ends with the other.
func (i *instance) adoptWarm(ctx context.Context, spec backend.Spec, server program) (scratch int, err error) {
	g := i.warm
	defer g.monitor.close() // before any command runs
	defer context.AfterFunc(ctx, func() { g.machine.pid1.End(ctx.Err()) })()
	i.machine = g.machine
	for _, m := range g.qemu.files {
		if err := i.refuseWritable(m.Source); err != nil {
			return -1, err
		}
	}
	i.Beside = g.stage.Group
	if scratch, err = i.build(spec, g.model.bounds, server); err != nil {
		return -1, err
	}
	g.served.Store(i.stage)
	if err := g.machine.openOutput(func() {}); err != nil {
		return -1, err
	}
	shares, err := i.serveShares(server)
	defer wire.CloseAll(shares)
	g.machine.closeTheirs()
	for n := 0; err == nil && n < len(shares); n++ {
		err = g.monitor.plug(shareTags[n], shares[n])
	}
	if err != nil {
		return -1, g.machine.fail(err)
	}
	return scratch, nil
}

func (g *warmGuest) kill() {
	g.stage.kill()
	if s := g.served.Load(); s != nil {
		s.kill()
	}
}

func (g *warmGuest) working() bool {
	s := g.served.Load()
	return g.stage.working() || s != nil && s.working()
}

// close returns when QEMU is gone.
func (g *warmGuest) close() {
	if g.stage.Client != nil {
		g.stage.Client.End(nil)
		g.stage.Wait()
	}
	if g.monitor != nil {
		g.monitor.close()
	}
	if g.machine != nil {
		g.machine.close()
	}
	g.stage.Close()
}
