package intercept

import (
	"encoding/json"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// call is one connect call, which PID 1 has passed on. Its thread is stopped until it is answered.
type call struct {
	conn     *wire.Conn
	id, mark uint64
	to       netip.AddrPort
	// socket is our own descriptor for the caller's.
	socket int
}

func nextCall(conn *wire.Conn) (*call, error) {
	m, err := conn.Receive()
	if err != nil {
		return nil, err
	}
	var request wire.SocketRequest
	if len(m.FDs) != 1 || json.Unmarshal(m.Body, &request) != nil || !request.To.IsValid() {
		wire.CloseAll(m.FDs)
		return nil, unix.EPROTO
	}
	return &call{conn, m.ID, request.Mark, request.To, m.FDs[0]}, nil
}

// proceed lets the kernel carry the call out, inside the sandbox. Like answer, it fails only once that has ended.
func (c *call) proceed() { _ = c.conn.Send(&wire.Message{ID: c.id, Op: wire.OpProceed}) }

// answer ends the call with an errno, or with success for 0.
func (c *call) answer(errno unix.Errno) { reply(c.conn, c.id, errno) }

func reply(conn *wire.Conn, id uint64, errno unix.Errno, fds ...int) {
	m := &wire.Message{ID: id, Op: wire.OpDone, FDs: fds}
	if errno != 0 {
		m.Failure = &wire.Failure{Errno: int(errno)}
	}
	_ = conn.Send(m)
}
