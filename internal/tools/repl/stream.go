package repl

import (
	"bytes"
	"strconv"
	"sync"

	"github.com/mitten/mitten/internal/tools/capture"
)

// The protocol. A request is JSON on one line of stdin,
// and an empty line asks for an interrupt. Replies share the pipes with what
// the code prints, which is what puts them in order: a frame is a random mark,
// four hex digits of length, and that much of the reply's JSON. On each of stdout
// and stderr, a frame with beginning for its length begins the call, and an empty
// one ends it. The code can forge all of it.
const (
	// maxFrame keeps a frame within PIPE_BUF, so that no other writer can split it.
	maxFrame     = 4000
	lengthDigits = 4
	maxReply     = 32 << 20
	beginning    = 0xffff
)

// A segment is what a stream carried up to the end of a call.
type segment struct {
	printed capture.Result
	reply   []byte
}

// A stream parts one of an interpreter's pipes into printed text and replies.
type stream struct {
	name  string
	mark  []byte
	limit int
	// segments has room for the one that a call is owed. broken is called when the protocol is not kept.
	segments chan segment
	broken   func()

	mu      sync.Mutex
	folder  capture.Folder
	held    []byte // what may be the start of a frame
	reply   []byte
	printed *capture.Writer
	// expected is set until the call that listen belongs to has begun. between is then what was printed before it.
	expected bool
	listen   func(stream string, data []byte)
	between  capture.Result
}

func (s *stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, data...)
	rest := s.held
	for more := true; more; {
		rest, more = s.next(rest)
	}
	s.held = append(s.held[:0], rest...)
	return len(data), nil
}

// next consumes text and then one frame, and reports whether the frame was whole.
func (s *stream) next(data []byte) (rest []byte, whole bool) {
	at := bytes.Index(data, s.mark)
	if at < 0 {
		at = max(0, len(data)-len(s.mark)+1)
		for !bytes.HasPrefix(s.mark, data[at:]) {
			at++
		}
	}
	s.print(data[:at])
	data = data[at:]
	header := len(s.mark) + lengthDigits
	if len(data) < header {
		return data, false
	}
	length, err := strconv.ParseUint(string(data[len(s.mark):header]), 16, 16)
	end := header + int(length)
	switch {
	case err == nil && length == beginning && s.expected:
		s.between, s.expected, end = s.cut(), false, header
	case err != nil || length > maxFrame || len(s.reply) > maxReply:
		s.broken()
		return nil, false
	case len(data) < end:
		return data, false
	case length > 0:
		s.reply = append(s.reply, data[header:end]...)
	default:
		select {
		case s.segments <- segment{s.cut(), s.reply}:
		default:
			s.broken()
		}
		s.reply, s.listen = nil, nil
	}
	return data[end:], true
}

func (s *stream) print(text []byte) {
	if len(text) == 0 {
		return
	}
	if s.printed == nil {
		s.printed = capture.New(s.folder, s.name, s.limit)
		if s.listen != nil && !s.expected {
			s.printed.Echo(s.echo)
		}
	}
	_, _ = s.printed.Write(text) // it never fails
}

// echo runs under the lock.
func (s *stream) echo(name string, data []byte) {
	if s.listen != nil {
		s.listen(name, data)
	}
}

func (s *stream) cut() (printed capture.Result) {
	if s.printed != nil {
		printed, s.printed = s.printed.Finish(), nil
	}
	return printed
}

// expect readies the stream for a call. folder has the secrets as they are now.
func (s *stream) expect(folder capture.Folder, listen func(string, []byte)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folder, s.listen, s.expected = folder, listen, true
}

// leave returns what was printed before the call. Its listener hears nothing more, even if the code forged its end.
func (s *stream) leave() (between capture.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	between, s.between, s.listen = s.between, capture.Result{}, nil
	return between
}

// end returns what followed the last frame, once the pipe has closed.
func (s *stream) end() capture.Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !bytes.HasPrefix(s.held, s.mark) {
		s.print(s.held)
	}
	s.held, s.reply = nil, nil
	return s.cut()
}
