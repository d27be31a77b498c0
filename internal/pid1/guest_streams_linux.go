//go:build amd64 || arm64

package pid1

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/stream/mux"
	"github.com/mitten/mitten/internal/box/wire"
)

// outlet carries a command's output from a pipe or terminal to a stream.
type outlet struct {
	stream *mux.Stream
	// mu keeps what is read in order, between the pump and a flush.
	mu     sync.Mutex
	file   *os.File
	buffer [32 << 10]byte
}

// outlets are one command's.
type outlets struct {
	pipes    []*outlet
	terminal *outlet
}

// openStreams gives a spawn the descriptors that a supervisor on our own kernel
// would have passed. Its streams are one for each Passed, and last the terminal's.
func (g *guest) openStreams(m *wire.Message) error {
	all, ids := new(outlets), m.Streams
	g.outlets.Store(m.ID, all)
	var last uint64
	for i, kind := range m.Spawn.Streams {
		if kind != wire.Passed {
			continue
		}
		id := ids[0]
		ids = ids[1:]
		if id == last { // one pipe keeps two outputs in order
			fd, err := unix.FcntlInt(uintptr(m.FDs[len(m.FDs)-1]), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return err
			}
			m.FDs = append(m.FDs, fd)
			continue
		}
		last = id
		stream, err := g.mux.Accept(id)
		if err != nil {
			return err
		}
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			_ = stream.Close()
			return err
		}
		if i == 0 {
			m.FDs = append(m.FDs, ends[0])
			go feed(pollable(ends[1]), stream)
			continue
		}
		o := &outlet{stream: stream, file: pollable(ends[0])}
		m.FDs, all.pipes = append(m.FDs, ends[1]), append(all.pipes, o)
		go o.pump()
	}
	if len(ids) == 0 {
		return nil
	}
	stream, err := g.mux.Accept(ids[0])
	if err == nil {
		all.terminal = &outlet{stream: stream}
	}
	return err
}

func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true) // it fails only for a bad descriptor
	return os.NewFile(uintptr(fd), "stream")
}

func feed(pipe *os.File, stream *mux.Stream) {
	_, _ = io.Copy(pipe, stream) // a command need not read it all
	_, _ = pipe.Close(), stream.Close()
}

// sending does what must come before a reply about a command: its terminal
// becomes a stream, and its output goes ahead of its exit.
func (g *guest) sending(m *wire.Message) {
	found, ok := g.outlets.Load(m.ID)
	if !ok {
		return
	}
	all := found.(*outlets)
	if m.Op == wire.OpExit || m.Failure != nil {
		g.outlets.Delete(m.ID)
	}
	t := all.terminal
	switch {
	case m.Op == wire.OpExit:
		for _, o := range all.pipes {
			o.flush()
		}
		if t != nil && t.file != nil {
			t.flush()
		}
	case t != nil && len(m.FDs) == 1:
		if master, err := unix.FcntlInt(uintptr(m.FDs[0]), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			t.file = pollable(master)
			go t.pump()
			go func() { _, _ = io.Copy(t.file, t.stream) }() // it ends with either
		}
	}
	m.FDs = nil
	if t != nil && t.file == nil {
		_ = t.stream.Close()
	}
}

func (g *guest) resize(id uint64, rows, cols uint16) {
	found, ok := g.outlets.Load(id)
	if !ok {
		return
	}
	if t := found.(*outlets).terminal; t != nil && t.file != nil {
		t.control(func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols}) })
		g.signal(id, unix.SIGWINCH)
	}
}

func (o *outlet) control(use func(fd int)) {
	if raw, err := o.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) }) // it fails once the pump is through
	}
}

// move sends on up to limit bytes that are waiting. It returns EAGAIN if there are none.
func (o *outlet) move(fd, limit int) (int, error) {
	n, err := unix.Read(fd, o.buffer[:min(limit, len(o.buffer))])
	switch {
	case n > 0:
		return n, o.stream.Force(o.buffer[:n])
	case err == unix.EAGAIN || err == unix.EINTR:
		return 0, err
	default:
		_ = o.stream.CloseWrite()
		return 0, io.EOF
	}
}

// pump runs until the writers have gone, or the reader has. The command then learns of that by SIGPIPE.
func (o *outlet) pump() {
	defer o.stream.Close()
	defer o.file.Close()
	raw, err := o.file.SyscallConn()
	for err == nil && o.stream.AwaitCredit() == nil {
		var failed error
		err = raw.Read(func(fd uintptr) bool {
			o.mu.Lock()
			defer o.mu.Unlock()
			failed = nil
			if credit := o.stream.Credit(); credit > 0 { // a flush may have used it
				_, failed = o.move(int(fd), credit)
			}
			return !errors.Is(failed, unix.EAGAIN)
		})
		if failed != nil && !errors.Is(failed, unix.EINTR) {
			return
		}
	}
}

// flush sends all that is waiting now, without waiting for the reader.
func (o *outlet) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.control(func(fd int) {
		for left := mux.Overdraft; left > 0; {
			n, err := o.move(fd, left)
			left -= n
			if err != nil && !errors.Is(err, unix.EINTR) {
				return
			}
		}
	})
}
