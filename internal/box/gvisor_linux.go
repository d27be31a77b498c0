//go:build amd64 || arm64

package box

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/stream/mux"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/policy"
)

// newGuest refuses a policy that gVisor cannot enforce.
func (b *Box) newGuest(p policy.Policy) (*guest, error) {
	if gaps := gvisor.Refusals(p); len(gaps) > 0 {
		return nil, &gaps[0]
	}
	g := &guest{Box: b}
	// Twice what PID 1 keeps to, since a stream counts here until a moment after it has heard of the close.
	g.mux = mux.New(mux.Supervisor, g.send, 2*(wire.MaxConnections+wire.MaxQueries))
	return g, nil
}

// build makes the process that launch started into a stage, has that start the
// runtime, and sets up the PID 1 inside. All three use the one socket in turn.
func (g *guest) build(ctx context.Context, p policy.Policy, o Options) (err error) {
	if g.runtime, err = o.GVisor.Find(ctx, g.plan); err != nil {
		return err
	}
	trees, err := g.lendPrograms()
	defer wire.CloseAll(trees)
	if err != nil {
		return err
	}
	g.group = limits.NewGroup(backstop(p.Limits))
	if err := g.group.Adopt(g.pid); err != nil {
		return &setupError{fmt.Errorf("join a cgroup: %w", err)}
	}
	stage := g.runtime.Stage(g.plan)
	stage.Stage.Cgroups = len(g.group.Join)

	defer context.AfterFunc(ctx, func() { g.end(ctx.Err()) })()
	step := func(m *wire.Message) error {
		reply, err := g.call(m)
		if err == nil && reply.Failure != nil {
			return &setupError{failureError{reply.Failure}}
		}
		return errors.Join(ctx.Err(), err)
	}
	if err := step(&wire.Message{Op: wire.OpSetup, Setup: stage, FDs: slices.Concat(trees, g.group.Join)}); err != nil {
		return err
	}
	if err := g.attachStage(p); err != nil {
		return err
	}
	literals := gvisor.Literals(p.Network)
	g.doors.Store(intercept.NewDoors(g.gateway, observer{g.Box}, gvisor.Ports(p.Network), literals))
	if p.Network.Full {
		g.plan.Notices = append(g.plan.Notices, gvisor.FullNetwork.Detail+"; "+gvisor.FullNetwork.Fix)
	}
	if err := step(&wire.Message{Op: wire.OpRun}); err != nil {
		return err
	}
	setup := wire.Setup{
		Files: g.plan.Setup.Files, NoSpawn: g.plan.Setup.NoSpawn, NoSetgid: g.plan.Setup.NoSetgid,
		OpenFiles: uint64(p.Limits.OpenFiles), FileSize: uint64(p.Limits.FileSize),
		Guest: &wire.Guest{Listen: slices.Collect(maps.Keys(literals)), Processes: uint64(p.Limits.Processes)},
	}
	if err := step(&wire.Message{Op: wire.OpSetup, Setup: &setup}); err != nil {
		return fmt.Errorf("gVisor did not start: %w\n  hint: check gvisor.path and gvisor.flags; --platform=ptrace asks least of the host", err)
	}
	return g.tryGuard()
}

// lendPrograms adds the runtime and PID 1's program to the mounts, and chooses the user.
func (g *guest) lendPrograms() ([]int, error) {
	programs, err := g.runtime.Programs()
	if err != nil {
		return nil, err
	}
	setup := &g.plan.Setup
	setup.Mounts = append(setup.Mounts, programs...)
	trees, err := g.chooseUser()
	for _, m := range setup.Mounts[len(setup.Mounts)-len(programs):] {
		if info, failed := os.Stat(m.Source); err == nil && failed == nil && m.Tree > 0 && info.Mode()&0o005 != 0o005 {
			err = mapOwner(trees[m.Tree-1])
		}
	}
	if err != nil {
		return trees, &setupError{fmt.Errorf("map the user: %w", err)}
	}
	return trees, nil
}

// backstop gives the limits of the whole runtime on the host. The watchdog
// should act first, since these end the sandbox and not just a command.
func backstop(l policy.Limits) policy.Limits {
	if l.Memory > 0 {
		l.Memory += l.Memory/2 + 256*policy.MiB
	}
	if l.Processes > 0 {
		l.Processes = 8*l.Processes + 1024 // a task inside takes several outside
	}
	return l
}

// attachStage is attach for a sandbox whose files we see in the stage, and whose processes only through PID 1.
func (g *guest) attachStage(p policy.Policy) error {
	root, err := g.open(unix.AT_FDCWD, "/proc/"+strconv.Itoa(g.pid)+"/root"+gvisor.Root)
	if err != nil {
		return &setupError{fmt.Errorf("open the sandbox's root: %w", err)}
	}
	scratch := -1
	if p.Flags.AllowTmp {
		scratch, _ = g.open(root, "dev/shm")
	}
	g.backstops = [2]string{g.group.Memory, g.group.Processes}
	g.group.Memory, g.group.Processes = "", ""
	g.table = g
	g.watchdog = limits.NewWatchdog(p.Limits, g.group, g.table, scratch)
	g.keeper = newKeeper(g.plan, root, g.pidfd)
	g.keeper.prefix = gvisor.Root
	g.keeper.lookUp = g.lacks
	return g.guard(false)
}

// tryGuard hides PID 1's program, and so shows that a guard put up now reaches the running sandbox.
func (g *guest) tryGuard() error {
	g.mu.Lock()
	err := g.keeper.mount(plan.Guard{Path: gvisor.Init, Kind: plan.Hide}, false)
	g.mu.Unlock()
	if err != nil {
		return &setupError{err}
	}
	if !g.lacks(gvisor.InitProgram) {
		return errors.New("gVisor cannot enforce hidden paths: this runtime does not see new mounts\n  hint: remove gvisor.flags, or use another version of runsc")
	}
	return nil
}
