//go:build amd64 || arm64

package pid1

import (
	"encoding/json"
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

// deadlineFD becomes readable when the supervisor's right to run sandboxes has ended. Most have no such thing.
var deadlineFD = -1

// Initialisers run on the main thread, locked to it. Set-up and every spawn
// therefore happen on one thread, whose state the commands inherit.
func init() {
	run := entryPoint()
	if run == nil {
		return
	}
	if os.Getenv("MITTEN_DEADLINE") != "" {
		deadlineFD = socketFD + 1
		unix.CloseOnExec(deadlineFD)
	}
	// It returns when the supervisor has gone. The kernel then kills all that is left in PID 1's namespace.
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// entryPoint returns the set-up sequence that a supervisor started this process for, or nil.
func entryPoint() func() error {
	switch {
	case len(os.Args) != 1:
		return nil
	case os.Args[0] == LandlockName && hasNoNewPrivileges():
		return runLandlock
	case os.Getpid() != 1:
		return nil
	}
	return map[string]func() error{
		Name: runNamespaces, StageName: runStage, GuestName: runGuest, MachineName: runMachine, MachineGuestName: runMachineGuest,
	}[os.Args[0]]
}

// receiveSetup returns the first message on the supervisor's socket.
func receiveSetup(socket, maxFDs int) (*wire.Conn, *wire.Message, error) {
	unix.CloseOnExec(socket)
	conn, err := wire.NewConn(socket, maxFDs)
	if err != nil {
		return nil, nil, err
	}
	// Most of a first decoding goes into learning the type, which can be done while waiting.
	_ = json.Unmarshal([]byte("{}"), new(wire.Message))
	request, err := conn.Receive()
	if err == nil && request.Setup == nil {
		err = errors.New("the first message holds no set-up")
	}
	return conn, request, err
}

// run takes the steps of a set-up, answers its request, and serves if all went well.
func (s *server) run(request *wire.Message, steps []step) error {
	if err := runSteps(steps); err != nil {
		return s.conn.Send(&wire.Message{ID: request.ID, Op: wire.OpDone, Failure: failure(err)})
	}
	s.reply(&wire.Message{ID: request.ID, FDs: s.network})
	wire.CloseAll(s.network)
	s.serve()
	return nil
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

// awaitHangup returns when the supervisor's socket has closed, or its deadline has passed.
func awaitHangup() {
	ends := []unix.PollFd{{Fd: socketFD, Events: unix.POLLRDHUP}, {Fd: int32(deadlineFD), Events: unix.POLLIN}}
	for ends[0].Revents|ends[1].Revents == 0 {
		_, _ = unix.Poll(ends, -1) // it fails only when interrupted
	}
}

// exitAtDeadline is for PID 1 of a namespace, whose exit ends all that is in it.
func exitAtDeadline() error {
	if deadlineFD >= 0 {
		go func() {
			awaitHangup()
			os.Exit(0)
		}()
	}
	return nil
}

func failure(err error) *wire.Failure {
	if err == nil {
		return nil
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return &wire.Failure{Step: err.Error(), Errno: int(errno)}
}
