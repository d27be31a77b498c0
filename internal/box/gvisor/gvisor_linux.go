//go:build amd64 || arm64

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/namespaces"
	"github.com/mitten/mitten/internal/box/stream"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// Backend starts sandboxes under a gVisor runtime.
type Backend struct{ Runtime Runtime }

type instance struct {
	namespaces.Base
	guest   *stream.Guest
	stage   procs.Table
	runtime *installed
	policy  policy.Policy
	// backstops says which cgroups bind the runtime's memory and tasks.
	backstops [2]string
}

// Start builds a sandbox.
func (b Backend) Start(ctx context.Context, spec backend.Spec) (backend.Instance, error) {
	i := &instance{policy: spec.Policy}
	if err := i.start(ctx, spec, b.Runtime); err != nil {
		backend.Abandon(i)
		return nil, err
	}
	return i, nil
}

// start makes a stage, has that start the runtime, and sets up the PID 1 inside. All three use the one socket in turn.
func (i *instance) start(ctx context.Context, spec backend.Spec, runtime Runtime) (err error) {
	p := spec.Policy
	if err := i.Launch(pid1.StageName, nil, spec, func(c *wire.Client) { i.guest = stream.Attach(c) }); err != nil {
		return err
	}
	if i.runtime, err = runtime.find(ctx, i.Planned); err != nil {
		return err
	}
	trees, err := i.lendPrograms()
	defer wire.CloseAll(trees)
	if err != nil {
		return err
	}
	i.Group = limits.NewGroup(backstop(p.Limits))
	if err := i.Group.Adopt(i.PID); err != nil {
		return namespaces.StartError(fmt.Errorf("join a cgroup: %w", err))
	}
	stage := i.runtime.stage(i.Planned)
	stage.Stage.Cgroups = len(i.Group.Join)

	defer context.AfterFunc(ctx, func() { i.Client.End(ctx.Err()) })()
	step := func(m *wire.Message) error {
		reply, err := i.Client.Call(m)
		if err == nil && reply.Failure != nil {
			return namespaces.StartError(reply.Failure)
		}
		return errors.Join(ctx.Err(), err)
	}
	if err := step(&wire.Message{Op: wire.OpSetup, Setup: stage, FDs: slices.Concat(trees, i.Group.Join, []int{spec.Writes})}); err != nil {
		return err
	}
	if err := i.attachStage(); err != nil {
		return err
	}
	listed := stream.Literals(p.Network)
	i.guest.Connect(intercept.NewPortProxy(spec.Gateway, spec.Observer, stream.Ports(p.Network), listed))
	if p.Network.Full {
		i.Planned.Notices = append(i.Planned.Notices, fullNetwork.Detail+"; "+fullNetwork.Fix)
	}
	if err := step(&wire.Message{Op: wire.OpRun}); err != nil {
		return err
	}
	planned := i.Planned.Setup
	setup := wire.Setup{
		Image: planned.Image, Files: planned.Files, NoSpawn: planned.NoSpawn, NoSetgid: planned.NoSetgid,
		OpenFiles: uint64(p.Limits.OpenFiles), FileSize: uint64(p.Limits.FileSize),
		Guest: &wire.Guest{Listen: slices.Collect(maps.Keys(listed)), Reserve: stream.Ports(p.Network), Processes: uint64(p.Limits.Processes)},
	}
	if err := step(&wire.Message{Op: wire.OpSetup, Setup: &setup}); err != nil {
		err = hint.With(fmt.Errorf("gVisor did not start: %w", err), "check gvisor.path and gvisor.flags; --platform=ptrace asks least of the host")
		return explainFailure(i.runtime.path, err)
	}
	return i.tryGuard()
}

// lendPrograms adds the runtime and PID 1's program to the mounts, and chooses the user.
func (i *instance) lendPrograms() ([]int, error) {
	programs, err := i.runtime.programs()
	if err != nil {
		return nil, err
	}
	setup := &i.Planned.Setup
	// PID 1 would be loaded by the image's own linker, with the image's libraries.
	if setup.Image != nil && checkStatic("/proc/self/exe") != nil {
		return nil, hint.With(errors.New("an image under gVisor needs a statically linked build of this program"), "build it with CGO_ENABLED=0")
	}
	setup.Mounts = append(setup.Mounts, programs...)
	trees, err := i.ChooseUser()
	for _, m := range setup.Mounts[len(setup.Mounts)-len(programs):] {
		if info, failed := os.Stat(m.Source); err == nil && failed == nil && m.Tree > 0 && info.Mode()&0o005 != 0o005 {
			err = namespaces.MapOwner(trees[m.Tree-1])
		}
	}
	if err != nil {
		return trees, namespaces.StartError(fmt.Errorf("map the user: %w", err))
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

// attachStage guards the files, which we see in the stage. The processes we see only through PID 1.
func (i *instance) attachStage() error {
	_, scratch, err := i.Attach(i.policy, stageRoot)
	if err != nil {
		return err
	}
	if i.stage.FD, err = i.OpenFolder(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/root/proc", i.PID)); err != nil {
		return namespaces.StartError(fmt.Errorf("open the stage's /proc: %w", err))
	}
	i.backstops = [2]string{i.Group.Memory, i.Group.Processes}
	i.Group.Memory, i.Group.Processes = "", ""
	i.Table, i.Mounts.LookUp = i.guest, i.guest.Lacks
	i.Limits = limits.NewWatchdog(i.policy.Limits, i.Group, i.guest, scratch)
	i.Limits.Guest = true
	return i.Mounts.Raise()
}

// tryGuard hides PID 1's program, and so shows that a guard put up now reaches the running sandbox.
func (i *instance) tryGuard() error {
	if err := i.Mounts.Hide(initBin); err != nil {
		return namespaces.StartError(err)
	}
	if !i.guest.Lacks(initProgram) {
		return hint.With(errors.New("gVisor cannot enforce hidden paths: this runtime does not see new mounts"), "remove gvisor.flags, or use another version of runsc")
	}
	return nil
}

func (i *instance) Spawn(r *wire.Request, m *wire.Message) (*wire.Message, func(), error) {
	return i.guest.Spawn(r, m)
}

func (i *instance) Dial(ctx context.Context, port int) (net.Conn, error) {
	return i.guest.Dial(ctx, port)
}
