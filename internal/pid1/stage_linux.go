//go:build amd64 || arm64

package pid1

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/keep"
	"github.com/mitten/mitten/internal/pid1/broker"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/internal/pid1/seccomp"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// runStage is PID 1 of the namespaces around an OCI runtime. The runtime sees
// only the sandbox's files and no network, and dies when the stage returns,
// which it does when the runtime or the supervisor has gone.
func runStage() error {
	conn, request, err := receiveSetup(socketFD, maxSetupFDs)
	if err != nil {
		return err
	}
	c := request.Setup
	fds, writes := request.FDs[:len(request.FDs)-1], request.FDs[len(request.FDs)-1]
	trees, cgroups := fds[:len(fds)-c.Stage.Cgroups], fds[len(fds)-c.Stage.Cgroups:]
	done := func(err error) error {
		return errors.Join(conn.Send(&wire.Message{ID: request.ID, Op: wire.OpDone, Failure: failure(err)}), err)
	}
	err = done(runSteps([]step{
		{"close inherited descriptors", closeInherited},
		{"change user", func() error { return become(c.Become) }},
		{"tie to the supervisor", func() error { return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0) }},
		{"build the root", func() error { return buildRoot(c, trees) }},
		// The runtime copies our mounts. This is how the supervisor's later guards reach its copies.
		{"share the mounts", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") }},
		// The change of user gave our files in /proc to root, and the runtime's first process must write its maps.
		{"become dumpable", func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) }},
	}))
	if err != nil {
		return err
	}
	// Meanwhile the supervisor puts up the first guards.
	if request, err = conn.Receive(); err != nil {
		return err
	}
	pid, listener, err := startRuntime(c.Stage.Args, cgroups, c.Image != nil && c.Become)
	if wire.CloseAll(cgroups); err == nil {
		err = brokerRuntime(listener, writes, c)
	}
	if err := done(err); err != nil {
		return err
	}
	go func() {
		awaitHangup()
		os.Exit(0)
	}()
	for {
		if ended, err := unix.Wait4(-1, nil, unix.WALL, nil); ended == pid || err == unix.ECHILD {
			return nil
		}
	}
}

// brokerRuntime makes the runtime's changes to the host's files. The runtime has to mount, so it
// cannot be put under Landlock: the broker binds what a command has it do, and not a runtime that was taken over.
func brokerRuntime(listener, writes int, c *wire.Setup) error {
	proc, err := unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	keeper, err := keep.Connect(writes, c.Writes)
	if err != nil {
		return err
	}
	return broker.Serve(broker.Setup{Listener: listener, Table: procs.Table{FD: proc}, Keeper: keeper, Runtime: true, Barred: c.Barred()})
}

// startRuntime makes the runtime root of a user namespace of its own. There our
// mounts are locked: it cannot lift a guard that it started with, or make a read-only one writable.
// ranged says that an image's files have other owners, whom it must have too in order to reach them.
func startRuntime(args []string, cgroups []int, ranged bool) (pid, listener int, err error) {
	var script vfork.Script
	for _, fd := range cgroups {
		script.Call("join a cgroup", unix.SYS_WRITE, fd, "0", 1)
	}
	// Until its exec it shares our descriptors, which is how we get the listener.
	flags := unix.CLONE_FILES | uintptr(unix.SIGCHLD)
	if ranged {
		users, err := copyUsers(args[0])
		if err != nil {
			return 0, 0, fmt.Errorf("map the runtime's users: %w", err)
		}
		defer users.Close()
		script.Call("enter a user namespace", unix.SYS_SETNS, int(users.Fd()), unix.CLONE_NEWUSER)
	} else {
		flags |= unix.CLONE_NEWUSER
		mapOwnUser(&script)
	}
	script.Call("make a mount namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	script.Call("hand over the socket", unix.SYS_DUP3, socketFD, 0, 0)
	script.Call("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	filter := seccomp.Runtime()
	held := script.Call(StepListen, unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, listening, unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	script.Exec(args[0], args, nil)
	if pid, err = script.Start(flags); err != nil {
		return 0, 0, fmt.Errorf("start the runtime: %w", err)
	}
	return pid, held.Value(), nil
}

func mapOwnUser(script *vfork.Script) {
	for _, file := range [][2]string{
		{"setgroups", "deny"}, {"uid_map", fmt.Sprintf("0 %d 1", os.Geteuid())}, {"gid_map", fmt.Sprintf("0 %d 1", os.Getegid())},
	} {
		fd := script.Call("open "+file[0], unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/self/"+file[0], unix.O_WRONLY|unix.O_CLOEXEC)
		script.Call("write "+file[0], unix.SYS_WRITE, fd, file[1], len(file[1]))
		script.Call("close "+file[0], unix.SYS_CLOSE, fd)
	}
}

// copyUsers returns a user namespace beneath ours, with the same ids. Only a parent can write
// such a map, so it is made for a child that stops at its exec.
func copyUsers(program string) (*os.File, error) {
	same := []syscall.SysProcIDMap{{Size: 1}, {ContainerID: 1, HostID: 1, Size: 1<<16 - 1}}
	child, err := os.StartProcess(program, []string{program}, &os.ProcAttr{
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: same, GidMappings: same, Ptrace: true},
	})
	if err != nil {
		return nil, err
	}
	defer vfork.Reap(child.Pid)
	defer func() { _ = child.Kill() }()
	return os.Open("/proc/" + strconv.Itoa(child.Pid) + "/ns/user")
}
