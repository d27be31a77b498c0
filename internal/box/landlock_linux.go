//go:build amd64 || arm64

package box

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/internal/pid1/vfork"
	"github.com/mitten/mitten/internal/shortage"
	"github.com/mitten/mitten/policy"
)

// landlocked is the part of a Box that has no namespaces.
type landlocked struct {
	abi     int
	table   procs.Table
	private *os.File // its folder, open and locked
	lines   *intercept.Lines
	// dissolved is closed when none of its processes is left.
	dissolved chan struct{}
}

func (b *Box) hasPorts() bool { return b.landlocked == nil }

// HomeDir is where commands see the home folder that outlasts the sandbox.
func (b *Box) HomeDir() string { return b.plan.Home() }

// startLandlock builds a sandbox among the host's own processes and files.
func (b *Box) startLandlock(ctx context.Context, p policy.Policy, o Options) (_ *Box, err error) {
	b.landlocked = &landlocked{dissolved: make(chan struct{})}
	ruleset, err := b.launchLandlock(p, o)
	if err != nil {
		b.release()
		return nil, err
	}
	defer unix.Close(ruleset)
	go b.receive()
	if err := b.buildLandlock(ctx, p, ruleset); err != nil {
		_ = b.Close()
		return nil, err
	}
	return b, nil
}

// launchLandlock starts PID 1, and returns the ruleset for its commands.
func (b *Box) launchLandlock(p policy.Policy, o Options) (ruleset int, err error) {
	l := b.landlocked
	if l.abi, err = usableABI(o); err != nil {
		return -1, err
	}
	network, err := b.openGateway(p, o)
	if err != nil {
		return -1, err
	}
	if l.private, err = claimPrivate(); err != nil {
		return -1, fmt.Errorf("cannot make the sandbox's temporary folder: %w\n  hint: set $TMPDIR to a folder of your own", err)
	}
	b.plan, err = plan.NewLandlock(p, plan.Options{
		Name: o.Name, Program: o.Program, Owner: o.Owner, State: o.State, Config: o.Config, Protected: o.Protected, Output: o.Output, Network: network,
	}, l.private.Name())
	if err != nil {
		return -1, err
	}
	proc, err := b.open(unix.AT_FDCWD, "/proc")
	if err != nil {
		return -1, landlockError("open /proc", err)
	}
	setup := &b.plan.Setup
	tag, err := newTag()
	if err != nil {
		return -1, err
	}
	setup.Landlock.ABI, setup.Landlock.Tag, setup.NoSetgid = l.abi, tag, os.Geteuid() == 0

	outer, err := b.outerRuleset()
	if err != nil {
		return -1, landlockError("make a Landlock ruleset", err)
	}
	defer unix.Close(outer)
	err = b.adopt(launch.OnHost(pid1.LandlockName, func(script *vfork.Script) {
		script.Call("leave the current folder", unix.SYS_CHDIR, "/")
		script.Call("take the tag", unix.SYS_PRLIMIT64, 0, procs.TagLimit, unsafe.Pointer(&unix.Rlimit{Cur: tag, Max: tag}), 0)
		script.Call("give up new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
		script.Call("apply Landlock", unix.SYS_LANDLOCK_RESTRICT_SELF, outer, 0)
	}))
	if err != nil {
		return -1, landlockError("start its first process", err)
	}
	l.table = procs.Table{FD: proc, First: b.pid, Tag: tag}
	b.table = l.table
	// PID 1 boots meanwhile.
	if ruleset, err = pid1.Ruleset(l.abi, setup.Rules); err != nil {
		_ = unix.PidfdSendSignal(b.pidfd, unix.SIGKILL, nil, 0)
		vfork.Reap(b.pid)
		return -1, landlockError("make a Landlock ruleset", err)
	}
	setup.Rules = nil
	return ruleset, nil
}

func usableABI(o Options) (int, error) {
	abi, err := pid1.LandlockABI()
	if err != nil {
		return 0, &setupError{fmt.Errorf("find Landlock: %w", err)}
	}
	if scope := sysctl("kernel/yama/ptrace_scope"); scope == "2" || scope == "3" {
		return 0, &setupError{hinted{
			errors.New("with kernel.yama.ptrace_scope at " + scope + ", Mitten may not read the system calls that it must check"),
			"sudo sysctl kernel.yama.ptrace_scope=1",
		}}
	}
	if o.MaxABI > 0 {
		abi = min(abi, o.MaxABI)
	}
	return abi, nil
}

// newTag picks a value for procs.TagLimit that no other process has.
func newTag() (uint64, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(procs.TagLimit, &limit); err != nil || limit.Max < 1<<30 {
		return 0, &setupError{hinted{errors.New("the hard limit on resident size is too low to tag processes with"), "raise it: ulimit -Hm unlimited"}}
	}
	half := min(limit.Max, 1<<62) / 2
	return half + rand.Uint64N(half), nil
}

// outerRuleset confines PID 1: to what commands may reach, and what it needs to start and to answer for them.
func (b *Box) outerRuleset() (int, error) {
	setup := &b.plan.Setup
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
	ruleset, err := pid1.Ruleset(b.landlocked.abi, rules)
	if err != nil {
		return -1, err
	}
	// By descriptor, since an upgrade may have replaced the file.
	self, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(pid1.GrantOpen(ruleset, b.landlocked.abi, self, wire.Execute), unix.Close(self))
	}
	if err != nil {
		return -1, errors.Join(err, unix.Close(ruleset))
	}
	return ruleset, nil
}

func (b *Box) buildLandlock(ctx context.Context, p policy.Policy, ruleset int) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[1])
	conn, err := wire.NewConn(pair[0], 0)
	if err != nil {
		return err
	}
	b.landlocked.lines = intercept.StartLines(b.gateway, conn, observer{b})

	defer context.AfterFunc(ctx, func() { b.end(ctx.Err()) })()
	reply, err := b.setUp(p.Limits, []int{ruleset, pair[1]})
	if err != nil {
		return errors.Join(ctx.Err(), err)
	}
	if wire.CloseAll(reply.FDs); reply.Failure != nil {
		return landlockError("set up", failureError{reply.Failure})
	}
	b.watchdog = limits.NewWatchdog(p.Limits, b.group, b.table, -1)
	b.keeper = newKeeper(b.plan, -1, b.pidfd) // which has nothing to keep
	return nil
}

func landlockError(step string, err error) error {
	fix := "`mitten doctor --isolation landlock` shows what this host lacks"
	if errors.Is(err, unix.EBUSY) && strings.Contains(err.Error(), pid1.StepListen) || strings.Contains(err.Error(), "take the tag") {
		fix = "another sandbox or a container runtime already intercepts this process's system calls; run Mitten outside it"
	}
	return &setupError{hinted{fmt.Errorf("%s: %w", step, err), fix}}
}

func (l *landlocked) release() {
	if l.lines != nil {
		l.lines.Close()
	}
	if l.private != nil {
		removePrivate(l.private)
	}
}

// dissolve ends every process. PID 1 does that when its socket closes, and
// can prove that none is left. If it is stuck or was killed, the tag finds them.
func (b *Box) dissolve() {
	defer close(b.landlocked.dissolved)
	_ = b.conn.Close()
	exited := []unix.PollFd{{Fd: int32(b.pidfd), Events: unix.POLLIN}}
	for deadline := time.Now().Add(patience); exited[0].Revents == 0 && time.Now().Before(deadline); {
		if n, _ := unix.Poll(exited, 20); n == 0 {
			b.landlocked.table.KillAll()
		}
	}
	_ = unix.PidfdSendSignal(b.pidfd, unix.SIGKILL, nil, 0) // it should be dead already
	mayRun := func() bool {
		short := shortage.Watch() // during one, the list is empty whatever runs
		return slices.ContainsFunc(b.table.List(), func(p procs.Process) bool { return !p.Zombie }) || short() != nil
	}
	for deadline := time.Now().Add(patience); mayRun() && time.Now().Before(deadline); {
		b.landlocked.table.KillAll()
		time.Sleep(time.Millisecond)
	}
}
