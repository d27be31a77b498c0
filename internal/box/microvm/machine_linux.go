//go:build amd64 || arm64

package microvm

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/stream"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
)

// How long a machine may take to boot, and for each later step of its start. Tests shorten them.
var kvmTimeout, stepTimeout = 20 * time.Second, 2 * time.Minute

const emulationHint = "microvm.accel: tcg boots without KVM, but is for tests only, since it is no security boundary"

// A machine is the supervisor's end of one guest: its port and its console.
type machine struct {
	pid1    *wire.Client
	guest   *stream.Guest
	console *console
	// port and output are the other ends, until QEMU has them.
	port, output int
	// faultedInBoot says that an emulated kernel had a fault before it first answered.
	faultedInBoot bool
}

// newMachine returns one that is yet to boot. kill must end every program that is given its output.
// working says whether any of those has work to do.
func newMachine(kill func(), working func() bool) (*machine, error) {
	conn, port, err := wire.Pair(0)
	if err != nil {
		return nil, err
	}
	m := &machine{console: &console{ended: make(chan struct{})}, port: port}
	if err := m.openOutput(func() { close(m.console.ended) }); err != nil {
		_, _ = conn.Close(), unix.Close(port)
		return nil, err
	}
	m.pid1 = wire.NewClient(conn, kill, func() string { return "" })
	m.pid1.Explain, m.pid1.Working = m.console.explain, working
	m.guest = stream.Attach(m.pid1)
	return m, nil
}

// openOutput makes a pipe to the console. ended is called when no program has it any more.
func (m *machine) openOutput(ended func()) error {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return err
	}
	m.output = pipe[1]
	go func() {
		defer ended()
		output := os.NewFile(uintptr(pipe[0]), "console")
		defer output.Close()
		_, _ = io.Copy(m.console, output) // it ends with the programs
	}()
	return nil
}

// fail ends the machine, and returns the first cause: one program's exit makes the next fail to start.
func (m *machine) fail(err error) error {
	m.closeTheirs()
	m.pid1.End(err)
	return m.pid1.Err()
}

// boot starts QEMU, and returns when the guest has answered.
func (m *machine) boot(s *stage, qemu program, shares []int, emulated bool) error {
	err := s.run(qemu, wire.Helper{}, m.output, append([]int{m.port}, shares...), m.pid1.End)
	if m.closeTheirs(); err != nil {
		return m.fail(err)
	}
	if emulated {
		if err := m.step(&wire.Message{Op: wire.OpHello}); err != nil {
			m.faultedInBoot = m.console.holds("Oops: ")
			return hint.With(fmt.Errorf("the virtual machine did not boot: %w", err), "check microvm.kernel and microvm.qemu")
		}
	} else if err := m.stepWithin(kvmTimeout, &wire.Message{Op: wire.OpHello}); err != nil {
		return hint.With(fmt.Errorf("no guest booted under KVM: %w", err), "check microvm.kernel, and that this host can run virtual machines; %s", emulationHint)
	}
	m.console.clear() // a boot that went well prints errors too, which would be taken for the cause of a later end
	return nil
}

func (m *machine) step(request *wire.Message) error { return m.stepWithin(stepTimeout, request) }

func (m *machine) stepWithin(limit time.Duration, request *wire.Message) error {
	defer time.AfterFunc(limit, func() { m.pid1.End(fmt.Errorf("it gave no answer within %v", limit)) }).Stop()
	reply, err := m.pid1.Call(request)
	if err == nil && reply.Failure != nil {
		return reply.Failure
	}
	return err
}

func (m *machine) closeTheirs() {
	wire.CloseAll([]int{m.port, m.output})
	m.port, m.output = -1, -1
}

func (m *machine) close() {
	m.closeTheirs()
	m.pid1.Hangup()
}
