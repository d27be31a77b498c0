package mux

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/box/wire"
)

// Stream behaves as a TCP connection does, half-closes and resets included.
type Stream struct {
	mux *Mux
	id  uint64

	mu      sync.Mutex
	changed sync.Cond
	unread  bytes.Buffer
	// credit is what we may send and room what the peer may. owed has been read and not yet credited.
	credit, room, owed int
	received           int64
	// The peer has ended its half, or let go. We have ended ours, or let go.
	ended, gone, shut, closed bool
	// reset makes Close a reset. broken says that what the stream is spliced to has failed.
	reset, broken    bool
	reading, writing deadline
}

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

// ID is the number by which a message names the stream.
func (s *Stream) ID() uint64 { return s.id }

func (s *Stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// await waits, under the lock, until ready holds or the stream is of no more use.
func (s *Stream) await(d *deadline, ready func() bool) error {
	for ; ; s.changed.Wait() {
		switch {
		case s.closed:
			return net.ErrClosed
		case d.passed():
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		case s.gone || s.broken:
			return syscall.ECONNRESET
		}
	}
}

func (s *Stream) frame(op wire.Op, size int, data []byte) error {
	return s.mux.send(&wire.Message{Op: op, Target: s.id, Size: size, Data: data})
}

func (s *Stream) Read(p []byte) (n int, err error) {
	var credit int
	s.mu.Lock()
	if err = s.await(&s.reading, func() bool { return s.unread.Len() > 0 || s.ended }); err == nil {
		n, err = s.unread.Read(p)
	}
	if s.owed += n; s.owed >= window/2 && !s.gone {
		credit, s.room, s.owed = s.owed, s.room+s.owed, 0
	}
	s.mu.Unlock()
	if credit > 0 {
		_ = s.frame(wire.OpCredit, credit, nil) // a lost connection shows in a later read
	}
	return n, err
}

// Credit says how many bytes may be sent now.
func (s *Stream) Credit() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.credit
}

// AwaitCredit waits until some bytes may be sent.
func (s *Stream) AwaitCredit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.creditLocked()
	return err
}

func (s *Stream) creditLocked() (int, error) {
	err := s.await(&s.writing, func() bool { return !s.gone && (s.credit > 0 || s.shut) })
	if err == nil && s.shut {
		err = syscall.EPIPE
	}
	return min(s.credit, chunk), err
}

func (s *Stream) Write(p []byte) (written int, err error) {
	for written < len(p) {
		s.mu.Lock()
		n, err := s.creditLocked()
		n = min(n, len(p)-written)
		if err == nil {
			s.credit -= n
		}
		s.mu.Unlock()
		if err == nil {
			err = s.frame(wire.OpData, 0, p[written:written+n])
		}
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// Force sends without waiting for credit. Only the side that accepted a
// stream may, and by no more than [Overdraft] bytes.
func (s *Stream) Force(p []byte) error {
	s.update(func() { s.credit -= len(p) })
	return s.frame(wire.OpData, 0, p)
}

// Received says how many bytes have arrived, and whether they are all.
func (s *Stream) Received() (n int64, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received, s.ended || s.gone
}

// CloseWrite tells the peer that no more data follows.
func (s *Stream) CloseWrite() error {
	var done bool
	s.update(func() { done, s.shut = s.shut, true })
	if done {
		return nil
	}
	return s.frame(wire.OpEnd, 0, nil)
}

// SetLinger with 0 makes Close a reset.
func (s *Stream) SetLinger(seconds int) error {
	s.update(func() { s.reset = seconds == 0 })
	return nil
}

// Close lets the stream go. What was written still arrives.
func (s *Stream) Close() error {
	s.close(false)
	return nil
}

// Release is Close, and then waits until the peer has let go too.
func (s *Stream) Release() { s.close(true) }

func (s *Stream) close(wait bool) {
	var done, reset bool
	s.update(func() { done, reset, s.closed, s.unread = s.closed, s.reset, true, bytes.Buffer{} })
	if done {
		return
	}
	// Last, so that a peer that reads nothing cannot open streams without end.
	defer s.mux.remove(s.id)
	if !reset {
		_ = s.CloseWrite() // if the connection is lost, so is the peer's end
	}
	_ = s.frame(wire.OpClose, 0, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	for wait && !s.gone {
		s.changed.Wait()
	}
}

// AwaitReset reports whether the peer let go before the read deadline.
func (s *Stream) AwaitReset() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.await(&s.reading, func() bool { return s.gone }) == nil
}

func (s *Stream) setDeadline(d *deadline, at time.Time) error {
	s.update(func() {
		if d.timer != nil {
			d.timer.Stop()
		}
		d.at = at
		if !at.IsZero() {
			d.timer = time.AfterFunc(time.Until(at), func() { s.update(func() {}) })
		}
	})
	return nil
}

// SetReadDeadline is as in [net.Conn].
func (s *Stream) SetReadDeadline(at time.Time) error { return s.setDeadline(&s.reading, at) }

// SetWriteDeadline bounds the wait for credit.
func (s *Stream) SetWriteDeadline(at time.Time) error { return s.setDeadline(&s.writing, at) }

// SetDeadline sets both deadlines.
func (s *Stream) SetDeadline(at time.Time) error {
	_ = s.SetReadDeadline(at) // it cannot fail
	return s.SetWriteDeadline(at)
}

// LocalAddr is a stand-in: a stream has no address.
func (*Stream) LocalAddr() net.Addr { return new(net.TCPAddr) }

// RemoteAddr is a stand-in too.
func (*Stream) RemoteAddr() net.Addr { return new(net.TCPAddr) }

// Splice carries a stream to and from a TCP connection until both directions
// have ended, and closes the connection. If either fails, the other is reset.
func (s *Stream) Splice(conn *net.TCPConn) {
	defer conn.Close()
	var outward sync.WaitGroup
	outward.Go(func() {
		if _, err := io.Copy(s, conn); err == nil {
			_ = s.CloseWrite() // a lost connection ends the other direction
		} else {
			s.update(func() { s.broken, s.reset = true, true }) // what has arrived is still passed on
		}
	})
	if _, err := io.Copy(conn, s); err != nil {
		_, _, _ = conn.SetLinger(0), conn.Close(), s.SetWriteDeadline(time.Unix(1, 0))
		_ = s.SetLinger(0)
	} else {
		_ = conn.CloseWrite() // if the program has gone, the other direction finds out
		go func() {
			if s.AwaitReset() {
				_ = conn.SetReadDeadline(time.Unix(1, 0))
			}
		}()
	}
	outward.Wait()
}
