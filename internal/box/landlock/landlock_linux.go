//go:build amd64 || arm64

package landlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/internal/pid1/vfork"
	"github.com/mitten/mitten/policy"
)

// Backend starts sandboxes under Landlock alone.
type Backend struct {
	// MaxABI has it use no more than an older kernel offers. Tests set it.
	MaxABI int
}

type instance struct {
	backend.Local
	abi     int
	limits  policy.Limits
	table   procs.Table
	private *os.File // its folder, open and locked
	sockets *intercept.SocketProxy
	// dissolved is closed when none of its processes is left.
	dissolved chan struct{}
}

// Start builds a sandbox.
func (b Backend) Start(ctx context.Context, spec backend.Spec) (backend.Instance, error) {
	abi, err := b.usableABI()
	if err != nil {
		return nil, err
	}
	i := &instance{abi: abi, limits: spec.Policy.Limits, dissolved: make(chan struct{})}
	if err = i.launch(spec); err == nil {
		err = i.setUp(ctx, spec)
	}
	if err != nil {
		backend.Abandon(i)
		return nil, err
	}
	return i, nil
}

func (b Backend) usableABI() (int, error) {
	abi, err := pid1.LandlockABI()
	if err != nil {
		return 0, hint.With(fmt.Errorf("%w: find Landlock: %w", backend.ErrStart, err), "%s", pid1.LandlockFix)
	}
	return min(abi, cmp.Or(b.MaxABI, abi)), backend.CanReadCalls(1)
}

// launch plans the sandbox, and starts PID 1 under the outer ruleset.
func (i *instance) launch(spec backend.Spec) (err error) {
	// This stands in for a tmpfs. It is not in the state folder, since a socket's path must be short.
	if i.private, err = hostfs.ClaimTemporary(); err != nil {
		return hint.With(fmt.Errorf("cannot make the sandbox's temporary folder: %w", err), "set $TMPDIR to a folder of your own")
	}
	if i.Planned, err = plan.NewLandlock(spec.Policy, spec.Plan, i.private.Name()); err != nil {
		return err
	}
	proc, err := i.OpenFolder(unix.AT_FDCWD, "/proc")
	if err != nil {
		return startError("open /proc", err)
	}
	tag, err := newTag()
	if err != nil {
		return err
	}
	setup := &i.Planned.Setup
	setup.Landlock.ABI, setup.Landlock.Tag, setup.NoSetgid = i.abi, tag, os.Geteuid() == 0

	outer, err := i.outerRuleset()
	if err != nil {
		return startError("make a Landlock ruleset", err)
	}
	defer unix.Close(outer)
	child, err := launch.OnHost(pid1.LandlockName, func(script *vfork.Script) {
		script.Call("leave the current folder", unix.SYS_CHDIR, "/")
		script.Call("take the tag", unix.SYS_PRLIMIT64, 0, procs.TagLimit, unsafe.Pointer(&unix.Rlimit{Cur: tag, Max: tag}), 0)
		script.Call("give up new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
		script.Call("apply Landlock", unix.SYS_LANDLOCK_RESTRICT_SELF, outer, 0)
	})
	if err == nil {
		err = i.Adopt(child, func() { go i.dissolve() })
	}
	if err != nil {
		return startError("start its first process", err)
	}
	i.table = procs.Table{FD: proc, First: i.PID, Tag: tag}
	i.Table = i.table
	go i.Client.Receive(nil)
	return nil
}

// newTag picks a value for procs.TagLimit that no other process has.
func newTag() (uint64, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(procs.TagLimit, &limit); err != nil || limit.Max < 1<<30 {
		return 0, hint.With(fmt.Errorf("%w: the hard limit on resident size is too low to tag processes with", backend.ErrStart), "raise it: ulimit -Hm unlimited")
	}
	half := min(limit.Max, 1<<62) / 2
	return half + rand.Uint64N(half), nil
}

// outerRuleset confines PID 1: to what commands may reach, and what it needs to start and to answer for them.
func (i *instance) outerRuleset() (int, error) {
	setup := &i.Planned.Setup
	rules := append(slices.Clone(setup.Rules),
		wire.Rule{Path: "/proc", Access: wire.Read | wire.Overwrite},
		wire.Rule{Path: "/dev/pts", Access: wire.Read | wire.Overwrite},
		wire.Rule{Path: "/etc/ld.so.cache", Access: wire.Read})
	if setup.Landlock.Shm != "" {
		rules = append(rules, wire.Rule{Path: setup.Landlock.Shm, Access: wire.Read | wire.Write})
	}
	// A program that embeds Mitten may be linked to libraries.
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if at := strings.Index(line, " /"); at >= 0 && strings.Contains(line[:at], " r-xp ") {
			rules = append(rules, wire.Rule{Path: strings.TrimSuffix(strings.TrimSpace(line[at:]), " (deleted)"), Access: wire.Execute})
		}
	}
	ruleset, err := pid1.Ruleset(i.abi, rules)
	if err != nil {
		return -1, err
	}
	// By descriptor, since an upgrade may have replaced the file.
	self, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(pid1.GrantOpen(ruleset, i.abi, self, wire.Execute), unix.Close(self))
	}
	if err != nil {
		return -1, errors.Join(err, unix.Close(ruleset))
	}
	return ruleset, nil
}

// setUp gives PID 1 the ruleset for its commands, and a socket to the gateway.
func (i *instance) setUp(ctx context.Context, spec backend.Spec) error {
	ruleset, err := pid1.Ruleset(i.abi, i.Planned.Setup.CommandRules())
	if err != nil {
		return startError("make a Landlock ruleset", err)
	}
	defer unix.Close(ruleset)
	i.Planned.Setup.Rules = nil
	conn, network, err := wire.Pair(0)
	if err != nil {
		return err
	}
	defer unix.Close(network)
	i.sockets = intercept.StartSocketProxy(spec.Gateway, conn, spec.Observer)

	defer context.AfterFunc(ctx, func() { i.Client.End(ctx.Err()) })()
	fds, err := i.SetUp(i.limits, []int{ruleset, network, spec.Writes}, false)
	if err != nil {
		return cmp.Or(ctx.Err(), startError("set up", err))
	}
	wire.CloseAll(fds)
	i.Limits = limits.NewWatchdog(i.limits, i.Group, i.table, -1)
	return nil
}

func startError(step string, err error) error {
	fix := "`mitten doctor --isolation landlock` shows what this host lacks"
	if errors.Is(err, unix.EBUSY) && strings.Contains(err.Error(), pid1.StepListen) || strings.Contains(err.Error(), "take the tag") {
		fix = backend.Intercepted
	}
	return hint.With(fmt.Errorf("%w: %s: %w", backend.ErrStart, step, err), "%s", fix)
}

// dissolve ends every process. PID 1 does that when its socket closes, and
// can prove that none is left. If it is stuck or was killed, the tag finds them.
func (i *instance) dissolve() {
	defer close(i.dissolved)
	i.Client.Hangup()
	exited := []unix.PollFd{{Fd: int32(i.PidFD), Events: unix.POLLIN}}
	for deadline := time.Now().Add(wire.StopTimeout); exited[0].Revents == 0 && time.Now().Before(deadline); {
		if n, _ := unix.Poll(exited, 20); n == 0 {
			i.table.KillAll()
		}
	}
	i.Kill()
	mayRun := func() bool {
		list, err := i.table.List()
		return err != nil || slices.ContainsFunc(list, func(p procs.Process) bool { return !p.Zombie })
	}
	for deadline := time.Now().Add(wire.StopTimeout); mayRun() && time.Now().Before(deadline); {
		i.table.KillAll()
		time.Sleep(time.Millisecond)
	}
}

func (i *instance) Guard() backend.Guard { return guard{i.Planned} }

func (i *instance) Dial(context.Context, int) (net.Conn, error) { return nil, errors.ErrUnsupported }

func (i *instance) Wait() {
	<-i.dissolved
	i.Local.Wait()
}

func (i *instance) Close() {
	i.Local.Close()
	if i.sockets != nil {
		i.sockets.Close()
	}
	if i.private != nil {
		_ = hostfs.Release(i.private) // what is left waits for the next sweep
	}
}

// guard has nothing to restore: a ruleset cannot be undone.
type guard struct{ plan *plan.Plan }

func (guard) Restore(_, _ bool) error  { return nil }
func (guard) Watch(func())             {}
func (guard) Close()                   {}
func (guard) Blanks() []backend.Denial { return nil }

func (g guard) Explain(file string, write bool) (backend.Denial, bool) {
	kind, hint := g.plan.ExplainLandlock(file, write)
	return backend.Denial{Kind: kind, Target: path.Clean(file), Hint: hint}, kind != ""
}

// Blame tries both, since Landlock refuses everything with EACCES.
func (g guard) Blame(file string, errno unix.Errno) (backend.Denial, bool) {
	denial, blocked := g.Explain(file, false)
	if !blocked {
		denial, blocked = g.Explain(file, true)
	}
	return denial, blocked && errno == unix.EACCES
}
