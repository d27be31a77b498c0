//go:build amd64 || arm64

package stream

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/stream/mux"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// A Guest needs nothing but its stream, so it has no process or descriptor of the host's.
type Guest struct {
	pid1  *wire.Client
	mux   *mux.Mux
	ports atomic.Pointer[intercept.PortProxy]
}

// Attach starts receiving from a guest's PID 1.
func Attach(pid1 *wire.Client) *Guest {
	g := &Guest{pid1: pid1}
	// Twice what PID 1 keeps to, since a stream counts here until a moment after it has heard of the close.
	g.mux = mux.New(mux.Supervisor, g.send, 2*(wire.MaxConnections+wire.MaxQueries))
	go func() {
		defer g.mux.Fail()
		pid1.Receive(g.Take)
	}()
	return g
}

// Connect gives the guest its way out. Until then, asking for one breaks the protocol.
func (g *Guest) Connect(ports *intercept.PortProxy) { g.ports.Store(ports) }

// maxRequest bounds a DNS query or an address from PID 1.
const maxRequest = 1232

// Take deals with stream frames and PID 1's own requests, without blocking. It leaves replies alone.
func (g *Guest) Take(m *wire.Message) (taken bool, err error) {
	wire.CloseAll(m.FDs) // none is ever due
	m.FDs = nil
	if m.Op != wire.OpQuery && m.Op != wire.OpConnect {
		return g.mux.Handle(m)
	}
	ports := g.ports.Load()
	if ports == nil || len(m.Streams) != 1 || len(m.Data) > maxRequest {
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
			_ = json.NewEncoder(stream).Encode(ports.Answer(data)) // the asker tries again
		} else if at, err := netip.ParseAddrPort(string(data)); err == nil {
			ports.Carry(context.Background(), stream, at) // closing the gateway ends it
		}
	}()
	return true, nil
}

// send is for what has no reply. Flow control never sends more than PID 1 has room for, so a wait means that it is stuck.
func (g *Guest) send(m *wire.Message) error {
	defer g.pid1.Deadline(6 * wire.StopTimeout)()
	return g.pid1.Tell(m)
}

// Lacks has PID 1 look a path up, and reports whether it is missing.
func (g *Guest) Lacks(path string) bool {
	failure := g.pid1.Ask(&wire.Message{Op: wire.OpTry, Data: []byte(path)}).Failure
	return failure != nil && unix.Errno(failure.Errno) == unix.ENOENT
}

// maxTable bounds the JSON of a process table: about 50,000 processes.
const maxTable = 8 << 20

func (g *Guest) processes(pid int) (list []procs.Process, err error) {
	reply := g.pid1.Ask(&wire.Message{Op: wire.OpTable, PID: pid})
	if reply.Failure != nil {
		return nil, reply.Failure
	}
	// An entry has every field, so a long list of short ones is a lie that would cost memory.
	var entries []json.RawMessage
	body := reply.Body
	if len(body) > maxTable || len(body) > 0 && (json.Unmarshal(body, &entries) != nil || len(entries) > len(body)/64 || json.Unmarshal(body, &list) != nil) {
		g.pid1.End(errors.New("its PID 1 sent a malformed list of processes"))
		return nil, g.pid1.Err()
	}
	return list, nil
}

// List and the methods after it make a Guest a [procs.View].
func (g *Guest) List() ([]procs.Process, error) { return g.processes(0) }

func (g *Guest) Get(pid int) (procs.Process, bool) {
	if list, _ := g.processes(pid); pid > 0 && len(list) == 1 {
		return list[0], true
	}
	return procs.Process{}, false
}

// Private has nothing to add: PID 1 has shared the memory out already.
func (*Guest) Private(p procs.Process) int64 { return p.Resident }

// Held and Mapped have nothing to add either: that memory includes memfds, where the kernel counts them.
func (*Guest) Held([]procs.Process) procs.Held        { return procs.Held{} }
func (*Guest) Mapped(procs.Process, procs.Held) int64 { return 0 }

func (g *Guest) Command(pid int) string {
	return string(g.pid1.Ask(&wire.Message{Op: wire.OpName, PID: pid}).Data)
}

func (g *Guest) Signal(pid int, signal unix.Signal) {
	if signal != 0 {
		_ = g.send(&wire.Message{Op: wire.OpPoke, PID: pid, Signal: int(signal)}) // it fails only when all is dead
	}
}

// Dial connects to a port on the guest's loopback.
func (g *Guest) Dial(ctx context.Context, port int) (net.Conn, error) {
	stream := g.mux.Open()
	reply := g.pid1.Ask(&wire.Message{Op: wire.OpDial, Port: port, Streams: []uint64{stream.ID()}})
	err := ctx.Err()
	if reply.Failure != nil {
		err = reply.Failure
	} else if reply.Op == "" {
		err = wire.ErrGone
	}
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}
