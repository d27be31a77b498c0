//go:build amd64 || arm64

package box

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/internal/box/stream/mux"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// guest is a sandbox on another kernel. All that the supervisor would do with
// a descriptor, or see in /proc, goes through its PID 1 on the one socket.
type guest struct {
	*Box
	mux     *mux.Mux
	doors   atomic.Pointer[intercept.Doors]
	runtime *gvisor.Installed
	// backstops says which cgroups bind the runtime's memory and tasks.
	backstops [2]string
	// last is the latest list of processes, and still how many in a row showed no change. The monitor's lock guards both.
	last  []procs.Process
	still int
}

// maxRequest bounds a DNS query or an address from PID 1.
const maxRequest = 1232

// take deals with stream frames and PID 1's own requests, without blocking. It leaves replies alone.
func (g *guest) take(m *wire.Message) (taken bool, err error) {
	wire.CloseAll(m.FDs) // none is ever due
	m.FDs = nil
	if m.Op != wire.OpQuery && m.Op != wire.OpConnect {
		return g.mux.Handle(m)
	}
	doors := g.doors.Load()
	if doors == nil || len(m.Streams) != 1 || len(m.Data) > maxRequest {
		return true, errors.New("a malformed request")
	}
	stream, err := g.mux.Accept(m.Streams[0])
	if err != nil {
		return true, err
	}
	op, data := m.Op, slices.Clone(m.Data) // so as not to hold on to the whole frame
	go func() {
		defer stream.Close()
		if op == wire.OpQuery {
			_ = json.NewEncoder(stream).Encode(doors.Answer(data)) // the asker tries again
		} else if at, err := netip.ParseAddrPort(string(data)); err == nil {
			doors.Carry(context.Background(), stream, at) // closing the gateway ends it
		}
	}()
	return true, nil
}

// send is for what has no reply. Windows see to it that an honest PID 1 can always take a frame.
func (g *guest) send(m *wire.Message) error {
	defer time.AfterFunc(6*patience, func() { g.end(errors.New("its PID 1 stopped listening")) }).Stop()
	return g.conn.Send(m)
}

// lacks has PID 1 look a path up, and reports whether it is missing.
func (g *guest) lacks(path string) bool {
	failure := g.ask(&wire.Message{Op: wire.OpTry, Data: []byte(path)}).Failure
	return failure != nil && unix.Errno(failure.Errno) == unix.ENOENT
}

// maxTable bounds the JSON of a process table: about 50,000 processes.
const maxTable = 8 << 20

func (g *guest) processes(pid int) (list []procs.Process) {
	body := g.ask(&wire.Message{Op: wire.OpTable, PID: pid}).Body
	// An entry has every field, so a long list of short ones is a lie that would cost memory.
	var entries []json.RawMessage
	if len(body) > maxTable || len(body) > 0 && (json.Unmarshal(body, &entries) != nil || len(entries) > len(body)/64 || json.Unmarshal(body, &list) != nil) {
		g.end(errors.New("its PID 1 sent a malformed list of processes"))
		return nil
	}
	return list
}

func (g *guest) List() []procs.Process {
	list := g.processes(0)
	if g.still++; !slices.EqualFunc(list, g.last, func(a, b procs.Process) bool { return a.PID == b.PID && a.CPU == b.CPU }) {
		g.still = 0
	}
	g.last = slices.Clone(list)
	return list
}

// relax lengthens the watchdog's pause while every process sleeps, since a look wakes all of gVisor.
func (g *guest) relax(pause time.Duration) time.Duration {
	if g.limits.CPUs > 0 && g.group.CPUs == "" { // they may be still because the watchdog has stopped them
		return pause
	}
	return max(pause, min(pause<<min(g.still/4, 8), time.Second))
}

func (g *guest) Get(pid int) (procs.Process, bool) {
	if list := g.processes(pid); pid > 0 && len(list) == 1 {
		return list[0], true
	}
	return procs.Process{}, false
}

// Private has nothing to add: PID 1 has shared the memory out already.
func (*guest) Private(p procs.Process) int64 { return p.Resident }

// Held and Mapped have nothing to add either: that memory includes memfds.
func (*guest) Held([]procs.Process) procs.Held        { return procs.Held{} }
func (*guest) Mapped(procs.Process, procs.Held) int64 { return 0 }

func (g *guest) Command(pid int) string {
	return string(g.ask(&wire.Message{Op: wire.OpName, PID: pid}).Data)
}

func (g *guest) Signal(pid int, signal unix.Signal) {
	if signal != 0 {
		_ = g.send(&wire.Message{Op: wire.OpPoke, PID: pid, Signal: int(signal)}) // it fails only when all is dead
	}
}

// dial connects to a port on the guest's loopback.
func (g *guest) dial(ctx context.Context, port int) (net.Conn, error) {
	stream := g.mux.Open()
	reply := g.ask(&wire.Message{Op: wire.OpDial, Port: port, Streams: []uint64{stream.ID()}})
	err := ctx.Err()
	if reply.Failure != nil {
		err = failureError{reply.Failure}
	} else if reply.Op == "" {
		err = ErrGone
	}
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}
