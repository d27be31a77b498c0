//go:build amd64 || arm64

package pid1

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/fault"
)

const (
	socketFD    = 3
	maxSetupFDs = 2048
)

// Initialisers run on the main thread, locked to it. Set-up and every spawn
// therefore happen on one thread, whose state the commands inherit.
func init() {
	if len(os.Args) == 1 && (os.Args[0] == Name || os.Args[0] == GuestName) && os.Getpid() == 1 || isLandlocked() {
		if err := run(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// run returns when the supervisor has gone. PID 1 then exits, and the kernel
// kills all that is left in its namespace.
func run() error {
	if os.Args[0] == GuestName {
		return runGuest()
	}
	unix.CloseOnExec(socketFD)
	conn, err := wire.NewConn(socketFD, maxSetupFDs)
	if err != nil {
		return err
	}
	wire.Warm() // the supervisor is still planning
	request, err := conn.Receive()
	if err != nil {
		return err
	}
	if request.Setup == nil || isLandlocked() != (request.Setup.Landlock != nil) {
		return errors.New("the first message holds no set-up")
	}
	if request.Setup.Stage != nil {
		return runStage(conn, request)
	}
	s, err := setUp(request.Setup, request.FDs)
	if err != nil {
		return conn.Send(&wire.Message{ID: request.ID, Op: wire.OpDone, Failure: failure(err)})
	}
	s.conn = conn
	s.reply(&wire.Message{ID: request.ID, FDs: s.network})
	wire.CloseAll(s.network)
	if s.serve(); s.landlocked != nil {
		s.dissolve()
	}
	return nil
}

// setUp turns a fresh process with every capability in its namespaces into one
// with none, in a root of its own.
func setUp(c *wire.Setup, fds []int) (*server, error) {
	if c.Landlock != nil {
		return setUpLandlock(c, fds)
	}
	s := newServer(c)
	return s, runSteps([]step{
		// First, because a leaked folder would lead back to the host's files.
		{"close inherited descriptors", closeInherited},
		// Before any file is made, so that it has an owner in the namespace.
		{"change user", func() error { return become(c.Become) }},
		// After the change of user, which clears it. The socket is the lifeline;
		// this one also works when PID 1 is stuck.
		{"tie to the supervisor", func() error { return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0) }},
		{"bring up the network", func() (err error) { s.network, err = openNetwork(); return err }},
		{"build the root", func() error { return buildRoot(c, fds) }},
		{"open /proc", s.open},
		// Commands share our user. This keeps them out of our memory, descriptors and binary.
		{"become non-dumpable", func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }},
		{"drop capabilities", func() error { return dropCapabilities(lockedSecurebits) }},
		// After the mounts, since a process under Landlock cannot mount.
		{"apply Landlock", func() error { return applyLandlock(c.Rules) }},
		{"apply seccomp", s.applySeccomp},
		// Last, because the steps above reach other threads by signal.
		{"ignore signals", ignoreSignals},
	})
}

type step struct {
	name string
	run  func() error
}

func runSteps(steps []step) error {
	for _, step := range steps {
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// closeInherited closes what the supervisor was itself handed by its parent.
// All that Go or this package opened is close-on-exec.
func closeInherited() error {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > socketFD && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return nil
}

// ignoreSignals lets PID 1 survive whatever a command sends it. Go's handlers
// would not do: they take a forged signal for a crash. Commands inherit none of
// this, since a spawn resets every signal.
func ignoreSignals() error {
	for signal := unix.Signal(1); signal <= 64; signal++ {
		action := [4]uint64{1} // SIG_IGN
		switch signal {
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGURG: // the last is how Go preempts
			continue
		case unix.SIGSEGV: // below, since a nil pointer must still be a panic
			continue
		case unix.SIGCHLD: // ignoring it would discard exit codes
			action[0] = 0
		}
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0); errno != 0 {
			return errno
		}
	}
	return fault.IgnoreForged()
}

func failure(err error) *wire.Failure {
	var errno unix.Errno
	errors.As(err, &errno)
	return &wire.Failure{Step: err.Error(), Errno: int(errno)}
}
