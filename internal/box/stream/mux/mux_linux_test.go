package mux

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connected returns a function that makes both ends of a stream, over one real socket.
func connected(t *testing.T) func() (opened, accepted *Stream) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	var ends [2]*Mux
	for side, fd := range fds {
		conn, err := wire.NewConn(fd, 0)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		x := New(Side(side), conn.Send, 100)
		ends[side] = x
		go func() {
			defer x.Fail()
			for m, err := conn.Receive(); err == nil; m, err = conn.Receive() {
				_, _ = x.Handle(m) // a breach loses data, which the tests notice
			}
		}()
	}
	return func() (*Stream, *Stream) {
		opened := ends[Supervisor].Open()
		accepted, err := ends[Guest].Accept(opened.ID())
		must(t, err)
		return opened, accepted
	}
}

func TestAStalledStreamHoldsUpNoOther(t *testing.T) {
	pair := connected(t)
	stalled, unread := pair()
	must(t, stalled.SetWriteDeadline(time.Now().Add(time.Hour)))
	_, err := stalled.Write(make([]byte, window))
	must(t, err)
	must(t, stalled.SetWriteDeadline(time.Now().Add(10*time.Millisecond)))
	if n, err := stalled.Write([]byte("more")); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("wrote %d bytes beyond the window: %v", n, err)
	}

	var echoes sync.WaitGroup
	for size := range 20 {
		near, far := pair()
		data := make([]byte, size*50_001)
		_, _ = rand.Read(data)
		go func() { _, _ = io.Copy(far, far); _ = far.Close() }()
		go func() { _, _ = near.Write(data); _ = near.CloseWrite() }()
		echoes.Go(func() {
			if got, err := io.ReadAll(near); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d of %d bytes came back: %v", len(got), len(data), err)
			}
		})
	}
	echoes.Wait()
	if n, _ := unread.Received(); n != window {
		t.Errorf("the stalled stream holds %d bytes", n)
	}
}

func TestAResetIsNoEnd(t *testing.T) {
	pair := connected(t)
	for linger, want := range map[int]error{-1: nil, 0: syscall.ECONNRESET} {
		near, far := pair()
		_, err := far.Write([]byte("last words"))
		must(t, errors.Join(err, far.SetLinger(linger), far.Close()))
		if got, err := io.ReadAll(near); string(got) != "last words" || !errors.Is(err, want) {
			t.Errorf("linger %d: %q, %v", linger, got, err)
		}
		if _, err := near.Write(make([]byte, 2*window)); err == nil || !near.AwaitReset() {
			t.Errorf("linger %d: a write to a peer that has gone gave %v", linger, err)
		}
	}
}

func TestSpliceKeepsHalfClosesAndResets(t *testing.T) {
	pair := connected(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	spliced := func() (*Stream, *net.TCPConn) {
		program, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		must(t, err)
		t.Cleanup(func() { _ = program.Close() })
		conn, err := listener.AcceptTCP()
		must(t, err)
		near, far := pair()
		go func() { far.Splice(conn); _ = far.Close() }()
		return near, program
	}

	stream, program := spliced()
	must(t, program.CloseWrite())
	if _, err := io.ReadAll(stream); err != nil {
		t.Errorf("a half-close arrived as %v", err)
	}
	_, err = stream.Write([]byte("reply"))
	must(t, errors.Join(err, stream.Close()))
	if got, err := io.ReadAll(program); string(got) != "reply" || err != nil {
		t.Errorf("after a half-close: %q, %v", got, err)
	}

	stream, program = spliced()
	must(t, errors.Join(stream.SetLinger(0), stream.Close()))
	if _, err := io.ReadAll(program); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the stream's reset arrived as %v", err)
	}
	stream, program = spliced()
	must(t, errors.Join(program.SetLinger(0), program.Close()))
	if _, err := io.ReadAll(stream); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the program's reset arrived as %v", err)
	}
}

func TestAPeerIsHeldToItsBounds(t *testing.T) {
	data := func(n int) wire.Message { return wire.Message{Op: wire.OpData, Data: make([]byte, n)} }
	// In each, only the last frame is a breach.
	for name, c := range map[string]struct {
		ours   bool
		frames []wire.Message
	}{
		"beyond the window":     {false, []wire.Message{data(window), data(1)}},
		"beyond the overdraft":  {true, []wire.Message{data(window + Overdraft), data(1)}},
		"data after the end":    {false, []wire.Message{data(1), {Op: wire.OpEnd}, data(1)}},
		"credit that isn't due": {false, []wire.Message{{Op: wire.OpCredit, Size: 1}}},
		"negative credit":       {false, []wire.Message{{Op: wire.OpCredit, Size: -1}}},
	} {
		x := New(Supervisor, func(*wire.Message) error { return nil }, 1)
		s, err := x.Accept(1)
		if must(t, err); c.ours {
			s = x.Open()
		}
		for i, m := range c.frames {
			m.Target = s.ID()
			if _, err := x.Handle(&m); (err != nil) != (i == len(c.frames)-1) {
				t.Errorf("%s: frame %d gave %v", name, i, err)
			}
		}
	}

	x := New(Supervisor, func(*wire.Message) error { return nil }, 2)
	first, _ := x.Accept(1)
	for _, c := range []struct {
		id uint64
		ok bool
	}{{1, false}, {2, false}, {3, true}, {5, false}} {
		if _, err := x.Accept(c.id); (err == nil) != c.ok {
			t.Errorf("stream %d: %v", c.id, err)
		}
	}
	must(t, first.Close())
	if _, err := x.Accept(5); err != nil {
		t.Errorf("after a close: %v", err)
	}
}

// Each three bytes are a step, a stream and a size. The guest's frames mingle
// with the supervisor's own reads, writes and closes. A stream must give back
// just what was taken in, and never hold or send more than its bounds.
func FuzzFramesOfAGuest(f *testing.F) {
	const accept, open, data, credit, end, letGo, read, write, shut, steps = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
	f.Add([]byte{accept, 1, 0, data, 1, 128, read, 1, 100, data, 1, 100, end, 1, 0, read, 1, 255, shut, 1, 0, accept, 1, 0})
	f.Add([]byte{open, 0, 0, write, 2, 255, credit, 2, 64, write, 2, 255, letGo, 2, 0, data, 2, 255, credit, 2, 255})
	f.Add([]byte{accept, 1, 0, accept, 3, 0, shut, 1, 0, data, 1, 1, accept, 5, 0, accept, 7, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		type account struct {
			*Stream
			held   bytes.Buffer
			unpaid int
		}
		streams := map[uint64]*account{}
		x := New(Supervisor, func(m *wire.Message) error {
			if a := streams[m.Target]; m.Op == wire.OpData {
				if a.unpaid += len(m.Data); a.unpaid > window {
					t.Fatalf("%d bytes were sent ahead", a.unpaid)
				}
			}
			return nil
		}, 2)
		for script = script[:min(len(script), 600)]; len(script) >= 3; script = script[3:] {
			step, id, size := script[0]%steps, uint64(script[1]%8), int(script[2])<<10
			a := streams[id]
			switch {
			case step == accept:
				s, err := x.Accept(id)
				if err != nil {
					return
				} else if a != nil || id%2 == 0 || x.accepted > 2 {
					t.Fatalf("stream %d was accepted", id)
				}
				streams[id] = &account{Stream: s}
			case step == open:
				s := x.Open()
				streams[s.ID()] = &account{Stream: s}
			case step <= letGo:
				m := &wire.Message{Op: [...]wire.Op{data: wire.OpData, credit: wire.OpCredit, end: wire.OpEnd, letGo: wire.OpClose}[step], Target: id, Size: size}
				m.Data = bytes.Repeat([]byte{byte(len(script))}, size)
				if _, err := x.Handle(m); err != nil {
					return
				} else if a != nil && step == credit {
					a.unpaid -= size
				} else if a != nil && step == data {
					if a.held.Write(m.Data); a.held.Len() > window+Overdraft*int(1-id%2) {
						t.Fatalf("stream %d holds %d bytes", id, a.held.Len())
					}
				}
			case a == nil:
			case step == read && a.held.Len() > 0:
				got := make([]byte, size)
				if n, err := a.Read(got); err != nil || !bytes.Equal(got[:n], a.held.Next(size)) {
					t.Fatalf("stream %d gave other bytes than it took: %v", id, err)
				}
			case step == write:
				_, _ = a.Write(make([]byte, min(size, a.Credit()))) // the guest may have let go
			case step == shut:
				must(t, a.Close())
				delete(streams, id)
			}
		}
	})
}
