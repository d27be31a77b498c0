//go:build amd64 || arm64

package stream

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/mitten/mitten/internal/box/stream/mux"
	"github.com/mitten/mitten/internal/box/wire"
)

// A bridge joins a stream to the descriptor that a PID 1 on our own kernel would have been given.
type bridge struct {
	stream  *mux.Stream
	file    *os.File
	in, out bool

	mu       sync.Mutex
	progress sync.Cond
	written  int64
	through  bool
}

// Spawn is an Instance's method. The reply has a terminal's master side, as it would from our own kernel.
func (g *Guest) Spawn(r *wire.Request, m *wire.Message) (reply *wire.Message, flush func(), err error) {
	var bridges []*bridge
	master, ended := -1, make(chan struct{})
	defer func() {
		if err == nil && reply.Failure == nil {
			return
		}
		wire.CloseAll([]int{master})
		for _, b := range bridges {
			_, _ = b.stream.Close(), b.file.Close()
		}
	}()
	add := func(fd int, in, out bool) {
		_ = unix.SetNonblock(fd, true) // it fails only for a bad descriptor
		b := &bridge{stream: g.mux.Open(), file: os.NewFile(uintptr(fd), "bridge"), in: in, out: out}
		b.progress.L = &b.mu
		bridges, m.Streams = append(bridges, b), append(m.Streams, b.stream.ID())
	}
	for i, fd := range m.FDs {
		if i > 0 && fd == m.FDs[i-1] {
			m.Streams = append(m.Streams, m.Streams[i-1])
			continue
		}
		if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
			return nil, nil, err
		}
		in := i == 0 && m.Spawn.Streams[0] == wire.Passed
		add(fd, in, !in)
	}
	m.FDs = nil
	if slices.Contains(m.Spawn.Streams[:], wire.Terminal) {
		var terminal int
		if master, terminal, err = openRawTerminal(m.Spawn); err != nil {
			return nil, nil, fmt.Errorf("open a terminal: %w", err)
		}
		add(terminal, true, true)
	}
	if reply, err = g.pid1.Exchange(r, m); err != nil || reply.Failure != nil {
		return reply, nil, err
	}
	for _, b := range bridges {
		go b.run()
	}
	if master >= 0 {
		reply.FDs = []int{master}
		go g.followSize(r.ID, ended, bridges[len(bridges)-1].file, *m.Spawn)
	}
	return reply, func() {
		close(ended)
		for _, b := range bridges {
			b.settle()
		}
	}, nil
}

// openRawTerminal makes a terminal that passes bytes unchanged. The guest's own does the rest.
func openRawTerminal(size *wire.Spawn) (master, terminal int, err error) {
	if master, terminal, err = wire.OpenTerminal("/dev/ptmx", size.Rows, size.Cols); err != nil {
		return -1, -1, err
	}
	if _, err := term.MakeRaw(terminal); err != nil {
		return -1, -1, errors.Join(err, unix.Close(master), unix.Close(terminal))
	}
	return master, terminal, nil
}

// followSize passes on changes of size. Only a terminal's own processes are told of one, so it has to look.
func (g *Guest) followSize(id uint64, ended <-chan struct{}, terminal *os.File, last wire.Spawn) {
	raw, err := terminal.SyscallConn()
	for err == nil {
		select {
		case <-ended:
			return
		case <-time.After(200 * time.Millisecond):
		}
		err = raw.Control(func(fd uintptr) {
			if size, err := unix.IoctlGetWinsize(int(fd), unix.TIOCGWINSZ); err == nil && (size.Row != last.Rows || size.Col != last.Cols) {
				last.Rows, last.Cols = size.Row, size.Col
				_ = g.send(&wire.Message{Op: wire.OpResize, Target: id, Spawn: &last}) // it fails only when all is dead
			}
		})
	}
}

// run copies until either side ends. Closing the other then tells its user, as a pipe would.
func (b *bridge) run() {
	if b.in && b.out {
		go func() { _, _ = io.Copy(b.stream, b.file) }()
	}
	if b.out {
		_, _ = io.Copy(b, b.stream)
	} else {
		_, _ = io.Copy(b.stream, b.file)
	}
	_ = b.file.Close()
	b.mu.Lock()
	b.through = true
	b.progress.Broadcast()
	b.mu.Unlock()
	_ = b.stream.Close()
}

func (b *bridge) Write(data []byte) (int, error) {
	n, err := b.file.Write(data)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.written += int64(n)
	b.progress.Broadcast()
	return n, err
}

// settle waits until the output that has arrived is in its pipe. It waits for no more to arrive.
func (b *bridge) settle() {
	arrived, all := b.stream.Received()
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.out && !b.through && (all || b.written < arrived) {
		b.progress.Wait()
	}
}
