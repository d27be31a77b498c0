//go:build amd64 || arm64

package box

import (
	"errors"
	"io"
	"os"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/wire"
)

// tailSize is how much of the end of stderr is searched for refusals.
const tailSize = 16 << 10

// buffers spares each command the clearing and collecting of two, which most hardly use.
var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// streams are a command's pipes. A command never gets a descriptor of the
// caller's, through which it could reach a file or terminal of the host.
type streams struct {
	kinds  [3]wire.Stream
	theirs []int // one for each Passed stream; two may be the same
	ends   []int // the same, each once

	source  io.Reader
	input   *os.File
	outputs []*output
	later   *backlog.Log
}

// output copies one pipe to its writer.
type output struct {
	pipe   *os.File
	to     io.Writer
	later  io.WriteCloser // takes over when the command has ended
	errors bool           // it carries stderr
	tail   []byte
	err    error
	copied chan struct{}
}

func openStreams(c Command) (*streams, error) {
	s := &streams{source: c.Stdin, later: new(backlog.Log)}
	later := [3]io.WriteCloser{1: s.later.Writer(0), 2: s.later.Writer(1)}
	if c.Background {
		c.Stdout, c.Stderr = later[1], later[2]
	}
	var terminal [3]bool
	if t := c.Terminal; t != nil {
		terminal = [3]bool{t.Stdin, t.Stdout, t.Stderr}
	}
	for i, wanted := range []bool{c.Stdin != nil, c.Stdout != nil, c.Stderr != nil} {
		switch {
		case terminal[i]:
			s.kinds[i] = wire.Terminal
		case !wanted:
		case i == 2 && s.kinds[1] == wire.Passed && sameWriter(c.Stdout, c.Stderr):
			// One pipe keeps the two in order.
			s.kinds[i], s.theirs, s.outputs[0].errors = wire.Passed, append(s.theirs, s.theirs[len(s.theirs)-1]), true
		default:
			ours, err := s.pipe(i == 0)
			if err != nil {
				s.abandon()
				return nil, err
			}
			s.kinds[i] = wire.Passed
			if i == 0 {
				s.input = ours
			} else {
				to := [3]io.Writer{1: c.Stdout, 2: c.Stderr}[i]
				s.outputs = append(s.outputs, &output{pipe: ours, to: to, later: later[i], errors: i == 2, copied: make(chan struct{})})
			}
		}
	}
	return s, nil
}

func sameWriter(a, b io.Writer) bool {
	if file, ok := a.(*os.File); ok {
		if other, ok := b.(*os.File); ok {
			first, err1 := file.Stat()
			second, err2 := other.Stat()
			return err1 == nil && err2 == nil && os.SameFile(first, second)
		}
	}
	return reflect.ValueOf(a).Comparable() && a == b
}

// pipe makes a pipe, and returns our end.
func (s *streams) pipe(input bool) (*os.File, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	ours, theirs := fds[0], fds[1]
	if input {
		ours, theirs = theirs, ours
	}
	if _, err := unix.FcntlInt(uintptr(ours), unix.F_SETFL, unix.O_NONBLOCK); err != nil {
		wire.CloseAll(fds[:])
		return nil, err
	}
	s.theirs, s.ends = append(s.theirs, theirs), append(s.ends, theirs)
	return os.NewFile(uintptr(ours), "pipe"), nil
}

// abandon closes the pipes of a command that did not start.
func (s *streams) abandon() {
	wire.CloseAll(s.ends)
	_ = s.input.Close()
	for _, o := range s.outputs {
		_ = o.pipe.Close()
	}
}

func (s *streams) start() {
	wire.CloseAll(s.ends)
	if s.input != nil {
		go func() {
			_, _ = io.Copy(s.input, s.source) // a command need not read it all
			_ = s.input.Close()
		}()
	}
	for _, o := range s.outputs {
		go o.copy()
	}
}

// drain finishes the output of a command that has ended, and returns the end
// of its stderr. It does not wait for processes that still hold the pipes.
func (s *streams) drain() (stderr string, err error) {
	_ = s.input.Close()
	for _, o := range s.outputs {
		_ = o.pipe.SetReadDeadline(time.Unix(1, 0)) // fails if copy is through already
		<-o.copied
		if o.errors {
			stderr = string(o.tail)
		}
		// A reader that has gone away is the command's to notice, by SIGPIPE.
		if !errors.Is(o.err, unix.EPIPE) {
			err = errors.Join(err, o.err)
		}
	}
	return stderr, err
}

func (o *output) copy() {
	defer o.pipe.Close()
	held := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(held)
	buffer := held[:]
	var err error
	for err == nil && o.err == nil {
		var n int
		n, err = o.pipe.Read(buffer)
		o.write(buffer[:n])
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = o.later.Close() // a log cannot fail
		close(o.copied)
		return
	}
	// The command has ended. What is in the pipe now is its own.
	_ = o.pipe.SetReadDeadline(time.Time{})
	othersWrite := true
	if raw, err := o.pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			for left, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ); left > 0 && o.err == nil; {
				n, _ := unix.Read(int(fd), buffer[:min(left, len(buffer))])
				if n <= 0 {
					break
				}
				o.write(buffer[:n])
				left -= n
			}
			poll := []unix.PollFd{{Fd: int32(fd)}}
			_, _ = unix.Poll(poll, 0)
			othersWrite = poll[0].Revents&unix.POLLHUP == 0
		})
	}
	if !othersWrite {
		_ = o.later.Close()
	}
	close(o.copied)
	// What it left running must neither block on a full pipe nor die of a closed one.
	_, _ = io.Copy(o.later, o.pipe)
	_ = o.later.Close()
}

func (o *output) write(data []byte) {
	if len(data) == 0 {
		return
	}
	if o.errors {
		o.tail = append(o.tail, data[max(0, len(data)-tailSize):]...)
		o.tail = o.tail[max(0, len(o.tail)-tailSize):]
	}
	_, o.err = o.to.Write(data)
}
