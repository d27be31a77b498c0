package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/yamlfile"
)

// pipes carries one message a line over a program's stdin and stdout. The SDK's
// own framing gives up the connection at a stray line or a long one.
type pipes struct {
	link   *link
	lines  *bufio.Reader
	stray  func(line []byte)
	outbox chan []byte
	closed chan struct{}
	close  func()
	// waiting maps the ids of requests to their exchanges.
	waiting sync.Map
}

func newPipes(l *link, from io.ReadCloser, to io.WriteCloser, stray func([]byte)) *pipes {
	p := &pipes{link: l, lines: bufio.NewReaderSize(from, 64<<10), stray: stray, outbox: make(chan []byte), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() {
		close(p.closed)
		from.Close()
		to.Close()
	})
	// Writing apart from the callers lets them give up on a server that has stopped reading.
	go func() {
		for {
			select {
			case line := <-p.outbox:
				_, _ = to.Write(line) // a server that has gone is noticed by Read
			case <-p.closed:
				return
			}
		}
	}()
	return p
}

func (p *pipes) Connect(context.Context) (sdk.Connection, error) { return p, nil }
func (p *pipes) SessionID() string                               { return "" }

func (p *pipes) Close() error {
	p.close()
	return nil
}

func (p *pipes) Write(ctx context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	if call, ok := message.(*jsonrpc.Request); ok && call.IsCall() && exchangeOf(ctx) != nil {
		p.waiting.Store(call.ID, exchangeOf(ctx))
		context.AfterFunc(ctx, func() { p.waiting.Delete(call.ID) })
	}
	select {
	case p.outbox <- append(line, '\n'):
		return nil
	case <-p.closed:
		return io.ErrClosedPipe
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pipes) Read(context.Context) (jsonrpc.Message, error) {
	for {
		line, cut, err := readLine(p.lines)
		if err != nil {
			return nil, err
		}
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		message, err := jsonrpc.DecodeMessage(line)
		// A prompt or a byte-order mark with no line break after it runs into the next message.
		if at := bytes.Index(line, []byte(`{"`)); err != nil && at > 0 {
			if message, err = jsonrpc.DecodeMessage(line[at:]); err == nil {
				p.stray(line[:at])
			}
		}
		if err != nil {
			p.stray(line)
			p.failAddressee(line, "it is not valid JSON-RPC, as when it holds NaN or lacks the member jsonrpc")
			continue
		}
		var e *exchange
		reply, isReply := message.(*jsonrpc.Response)
		if isReply {
			found, _ := p.waiting.LoadAndDelete(reply.ID)
			if e, _ = found.(*exchange); e == nil {
				p.failAddressee(line, "its id is not the request's, in the same type")
			}
		}
		switch {
		case e != nil && reply.Result == nil && reply.Error == nil:
			e.abort(fmt.Errorf("%w: it has neither a result nor an error", errMalformed))
		case !cut:
			p.link.observe(message, e)
			if e != nil && e.result.Load() != nil {
				// The SDK would decode it for nothing, into many times its size.
				reply.Result = json.RawMessage("{}")
			}
			return message, nil
		case e != nil:
			e.abort(errTooLarge)
		case isReply:
			return &jsonrpc.Response{ID: reply.ID, Error: errTooLarge}, nil
		}
	}
}

// failAddressee fails the request that a line tries to answer, which would otherwise wait out its time.
func (p *pipes) failAddressee(line []byte, fault string) {
	var o outline
	o.add(line)
	var reply struct{ JSONRPC, ID, Result, Error json.RawMessage }
	if json.Unmarshal(o.kept, &reply) != nil || reply.Result == nil && reply.Error == nil {
		return
	}
	id := strings.Trim(string(reply.ID), `"`)
	// An error with a null id says that the server could not read a request, and not which.
	unread := id == "null" && reply.Error != nil && reply.JSONRPC != nil
	var addressees []any
	for key := range p.waiting.Range {
		if unread || fmt.Sprint(key.(jsonrpc.ID).Raw()) == id {
			addressees = append(addressees, key)
		}
	}
	if unread {
		fault = "it is an error without an id, so the server could not read the request"
	}
	if len(addressees) != 1 {
		return
	}
	if e, ok := p.waiting.LoadAndDelete(addressees[0]); ok {
		e.(*exchange).abort(fmt.Errorf("%w: %s", errMalformed, fault))
	}
}

// readLine returns the next line. Of one over maxMessage it returns the outline, and sets cut.
func readLine(r *bufio.Reader) (line []byte, cut bool, err error) {
	var o outline
	for {
		chunk, err := r.ReadSlice('\n')
		if cut {
			o.add(chunk)
		} else if line = append(line, chunk...); len(line) > maxMessage {
			o.add(line)
			line, cut = nil, true
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case cut:
			return o.kept, true, err
		case len(line) > 0:
			return line, false, nil
		default:
			return nil, false, err
		}
	}
}

// outline keeps the top level of a JSON object, with its objects and arrays
// emptied. That finds the id of a message too large to hold, wherever it stands.
type outline struct {
	yamlfile.Counter
	kept []byte
}

func (o *outline) add(data []byte) {
	for _, c := range data {
		before := o.Depth
		o.Add(c)
		if min(before, o.Depth) <= 1 && len(o.kept) < 4<<10 {
			o.kept = append(o.kept, c)
		}
	}
}
