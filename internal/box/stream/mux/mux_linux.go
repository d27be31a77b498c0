package mux

import (
	"errors"
	"fmt"
	"sync"

	"github.com/mitten/mitten/internal/box/wire"
)

const (
	// window is how many bytes of a stream may be sent and not yet read.
	window = 128 << 10
	// Overdraft is how far [Stream.Force] may go beyond the window: the most that a pipe holds.
	Overdraft = 1 << 20
	chunk     = 32 << 10
)

// Side tells the two ends of a connection apart.
type Side uint64

// The supervisor numbers its streams with even numbers, and the guest with odd ones.
const (
	Supervisor Side = iota
	Guest
)

// Mux is one end's streams.
type Mux struct {
	send        func(*wire.Message) error
	side        Side
	maxAccepted int

	mu       sync.Mutex
	streams  map[uint64]*Stream
	last     uint64
	accepted int
	failed   bool
}

// New returns a Mux that writes its frames with send, and holds at most maxAccepted streams that the peer opened.
func New(side Side, send func(*wire.Message) error, maxAccepted int) *Mux {
	return &Mux{send: send, side: side, maxAccepted: maxAccepted, streams: map[uint64]*Stream{}, last: uint64(side)}
}

// Open makes a stream. Name it in a message to the peer before using it.
func (x *Mux) Open() *Stream {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.last += 2
	return x.add(x.last)
}

// Accept returns a stream that a message from the peer names.
func (x *Mux) Accept(id uint64) (*Stream, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case x.ours(id) || x.streams[id] != nil:
		return nil, fmt.Errorf("stream %d is not the sender's to open", id)
	case x.accepted >= x.maxAccepted:
		return nil, fmt.Errorf("more than %d streams are open", x.maxAccepted)
	}
	x.accepted++
	return x.add(id), nil
}

func (x *Mux) ours(id uint64) bool { return Side(id%2) == x.side }

func (x *Mux) add(id uint64) *Stream {
	s := &Stream{mux: x, id: id, credit: window, room: window, gone: x.failed}
	s.changed.L = &s.mu
	if x.ours(id) {
		s.room += Overdraft
	}
	x.streams[id] = s
	return s
}

func (x *Mux) remove(id uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.streams, id)
	if !x.ours(id) {
		x.accepted--
	}
}

// Handle takes a message if it is a stream's frame. It never blocks. After an
// error the peer has broken the protocol.
func (x *Mux) Handle(m *wire.Message) (taken bool, err error) {
	switch m.Op {
	case wire.OpData, wire.OpCredit, wire.OpEnd, wire.OpClose:
	default:
		return false, nil
	}
	x.mu.Lock()
	s := x.streams[m.Target]
	x.mu.Unlock()
	if s == nil {
		return true, nil // it crossed our close
	}
	s.update(func() {
		switch {
		case m.Op == wire.OpEnd:
			s.ended = true
		case m.Op == wire.OpClose:
			s.gone = true
		case m.Op == wire.OpCredit && m.Size > 0 && m.Size <= window-s.credit:
			s.credit += m.Size
		case m.Op == wire.OpData && len(m.Data) <= s.room && !s.ended:
			s.room -= len(m.Data)
			s.received += int64(len(m.Data))
			s.unread.Write(m.Data)
		default:
			err = errors.New("a stream broke its flow control")
		}
	})
	return true, err
}

// Fail tells every stream that the connection is lost. What has arrived can still be read.
func (x *Mux) Fail() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.failed = true
	for _, s := range x.streams {
		s.update(func() { s.gone = true })
	}
}
