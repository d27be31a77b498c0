package mcpserver

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

// maxLine leaves room for the largest arguments and their envelope.
const maxLine = tool.MaxArguments + 1<<20

// stream is a connection of one JSON message a line. The SDK's own ends the
// session, and so the sandbox, at the first line that is malformed or too
// long; this one answers with an error and reads on.
type stream struct {
	in       *bufio.Reader
	messages chan jsonrpc.Message
	readErr  error // set before messages is closed
	hungUp   atomic.Bool
	closed   chan struct{}
	close    func()
	// drainTime is how long calls may still answer after the client has closed
	// its end, as a script that pipes requests in does at once.
	drainTime time.Duration

	writeMu sync.Mutex
	out     io.Writer

	mu       sync.Mutex
	pending  map[jsonrpc.ID]*request
	answered sync.WaitGroup
}

// request is a call that has no answer yet.
type request struct {
	batch     *batch
	awaited   bool
	cancelled bool
}

// batch gathers the answers to an array of requests, which 2025-03-26 allows.
type batch struct {
	waiting int
	answers [][]byte
}

func newStream(in io.Reader, out io.Writer, drainTime time.Duration) *stream {
	s := &stream{
		in:        bufio.NewReaderSize(in, 64<<10),
		out:       out,
		messages:  make(chan jsonrpc.Message),
		closed:    make(chan struct{}),
		pending:   map[jsonrpc.ID]*request{},
		drainTime: drainTime,
	}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	return s
}

func (s *stream) Connect(context.Context) (mcp.Connection, error) {
	// A read of standard input cannot be interrupted, so Read does not make it.
	go s.readLines()
	return s, nil
}

func (s *stream) SessionID() string { return "" }

func (s *stream) Close() error {
	s.close()
	return nil
}

func (s *stream) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message, ok := <-s.messages:
		if !ok {
			return nil, s.readErr
		}
		return message, nil
	case <-s.closed:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *stream) readLines() {
	defer close(s.messages)
	for s.readErr == nil {
		var line []byte
		var tooLong bool
		line, tooLong, s.readErr = s.readLine()
		if tooLong {
			_ = s.send(refusal(findID(line), jsonrpc.CodeInvalidRequest,
				fmt.Sprintf("the message is over %d MiB: send the data in several calls", tool.MaxArguments>>20)))
			continue
		}
		for _, message := range s.decode(bytes.TrimSpace(line)) {
			select {
			case s.messages <- message:
			case <-s.closed:
				s.readErr = io.EOF
				return
			}
		}
	}
	s.noteHangUp(s.readErr)
	drained := make(chan struct{})
	go func() {
		s.answered.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-s.closed:
	case <-time.After(s.drainTime):
	}
}

// noteHangUp takes the error of a read or of a write, since either may be the first to find that the client has gone.
func (s *stream) noteHangUp(err error) {
	for _, gone := range []error{io.EOF, io.ErrClosedPipe, syscall.EPIPE, syscall.ECONNRESET} {
		if errors.Is(err, gone) {
			s.hungUp.Store(true)
		}
	}
}

// readLine returns the next line. Of one that is too long it keeps both ends,
// where the request's id will be.
func (s *stream) readLine() (line []byte, tooLong bool, err error) {
	const keep = 4 << 10
	for {
		var chunk []byte
		chunk, err = s.in.ReadSlice('\n')
		line = append(line, chunk...)
		if tooLong = tooLong || len(line) > maxLine; tooLong {
			line = append(line[:keep], line[len(line)-keep:]...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, tooLong, err
		}
	}
}

// decode returns a line's sound messages, and answers the others.
func (s *stream) decode(line []byte) (messages []jsonrpc.Message) {
	if len(line) == 0 {
		return nil
	}
	var group *batch
	var items []json.RawMessage
	if line[0] == '[' && json.Unmarshal(line, &items) == nil && len(items) > 0 {
		group = &batch{waiting: 1}
	} else {
		items = []json.RawMessage{line}
	}
	for _, item := range items {
		message, refused := s.admit(item, group)
		switch {
		case refused == nil:
			messages = append(messages, message)
		case group == nil:
			_ = s.send(refused)
		default:
			group.answers = append(group.answers, refused)
		}
	}
	if group != nil {
		_ = s.send(s.gather(group, nil))
	}
	return messages
}

func (s *stream) admit(data []byte, group *batch) (_ jsonrpc.Message, refused []byte) {
	message, err := jsonrpc.DecodeMessage(data)
	if err != nil && !json.Valid(data) {
		return nil, refusal(findID(data), jsonrpc.CodeParseError, "the line is not JSON: send one whole JSON-RPC message a line")
	}
	if err != nil {
		return nil, refusal(findID(data), jsonrpc.CodeInvalidRequest, fmt.Sprintf("not a JSON-RPC 2.0 message: %.200s", err))
	}
	call, ok := message.(*jsonrpc.Request)
	if !ok || !call.IsCall() {
		return message, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending[call.ID] != nil {
		// Under that id, the refusal would pass for the first request's answer.
		return nil, refusal(nil, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the id %.200v belongs to a request in progress: use a new one", fmt.Sprint(call.ID.Raw())))
	}
	// A subscription is answered only when it ends.
	r := &request{batch: group, awaited: call.Method != "subscriptions/listen"}
	if r.awaited {
		s.answered.Add(1)
	}
	if group != nil {
		group.waiting++
	}
	s.pending[call.ID] = r
	return message, nil
}

// DropResponse is how the SDK says that the client cancelled a request, which
// must then get no answer.
func (s *stream) DropResponse(id jsonrpc.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.pending[id]; r != nil {
		r.cancelled = true
	}
}

func (s *stream) Write(_ context.Context, message jsonrpc.Message) error {
	data, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	response, ok := message.(*jsonrpc.Response)
	if !ok {
		return s.send(data)
	}
	s.mu.Lock()
	r := s.pending[response.ID]
	delete(s.pending, response.ID)
	s.mu.Unlock()
	if r == nil {
		return s.send(data)
	}
	if r.awaited {
		defer s.answered.Done()
	}
	if r.cancelled {
		data = nil
	}
	if r.batch != nil {
		data = s.gather(r.batch, data)
	}
	return s.send(data)
}

// gather adds an answer, or none, to a batch, and returns the whole once it is complete.
func (s *stream) gather(b *batch, answer []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if answer != nil {
		b.answers = append(b.answers, answer)
	}
	if b.waiting--; b.waiting > 0 || len(b.answers) == 0 {
		return nil
	}
	return fmt.Appendf(nil, "[%s]", bytes.Join(b.answers, []byte(",")))
}

// send closes the stream when it fails, so a caller with nobody to tell may drop the error.
func (s *stream) send(line []byte) error {
	if line == nil {
		return nil
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	_, err := s.out.Write(append(line, '\n'))
	if err != nil {
		s.noteHangUp(err)
		s.close()
	}
	return err
}

func refusal(id json.RawMessage, code int64, message string) []byte {
	line, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "error": &jsonrpc.Error{Code: code, Message: message}})
	return line
}

// findID looks for the id of a message that cannot be decoded, so that its
// sender is not left waiting. Clients put it before the parameters or last.
func findID(data []byte) json.RawMessage {
	const (
		span = 1 << 10
		id   = `"id"\s*:\s*(-?\d+|"[^"\\]*")\s*`
	)
	match := regexp.MustCompile(`^\s*\{(?:[^{\[]*,)?\s*` + id + `[,}]`).FindSubmatch(data[:min(len(data), span)])
	if match == nil {
		match = regexp.MustCompile(`,\s*` + id + `(?:,[^{}\[\]]*)?\}\s*$`).FindSubmatch(data[max(len(data)-span, 0):])
	}
	if match == nil || !json.Valid(match[1]) {
		return nil
	}
	return match[1]
}
