package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// resetGrace lets a peer's last words, such as an error reply, cross before its reset does.
const resetGrace = 100 * time.Millisecond

// Conn is a sandbox's side of a connection: a *net.TCPConn, or a stream that stands for one.
type Conn interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// relay is one connection on its way through.
type relay struct {
	gateway *Gateway
	target  Target
	secrets []secret // those that may go to target
	inside  Conn
	outside net.Conn
	in      *bufio.Reader // reads inside
	refused func(*Refusal)

	// sent counts the bytes of the message under inspection that have gone out already.
	sent int
}

// Relay carries bytes between a sandbox's connection and the one that
// [Gateway.Dial] made for it, until both are done or ctx ends. It closes both.
//
// It calls refused, one call at a time, before the sandbox can see the effect
// of a refusal.
func (g *Gateway) Relay(ctx context.Context, inside Conn, outside net.Conn, t Target, refused func(*Refusal)) {
	defer inside.Close()
	defer outside.Close()
	if host, ok := normalHost(t.Host); ok {
		t.Host = host
	}
	r := &relay{gateway: g, target: t, secrets: g.secretsFor(t), inside: inside, outside: outside, in: bufio.NewReader(inside)}
	var reporting sync.Mutex
	r.refused = func(refusal *Refusal) {
		reporting.Lock()
		defer reporting.Unlock()
		if refused != nil {
			refused(refusal)
		}
	}
	ctx, release := g.bound(ctx)
	defer release()
	defer context.AfterFunc(ctx, r.reset)()
	r.run(ctx)
}

func (r *relay) run(ctx context.Context) {
	// Replies flow from the start, because some servers speak first.
	var takenOver atomic.Bool
	var replies sync.WaitGroup
	var replyErr error
	replies.Go(func() {
		if _, err := io.Copy(r.inside, r.outside); !takenOver.Load() {
			replyErr = r.finish(r.inside, err)
		}
	})

	var hello []byte
	var err error
	if isName(r.target.Host) || len(r.secrets) > 0 {
		hello, err = r.inspect()
	}
	if hello != nil {
		takenOver.Store(true)
		_ = r.outside.SetDeadline(time.Unix(1, 0))
		replies.Wait()
		_ = r.outside.SetDeadline(time.Time{})
		r.terminate(ctx, hello)
		return
	}
	if err == nil {
		// This empties the buffer, then lets the kernel splice the rest.
		_, err = r.in.WriteTo(r.outside)
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		r.refused(refusal)
		r.reset()
	}
	// A client that stops in the middle of a message has still only closed its half.
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	if err = r.finish(r.outside, err); err == nil {
		// A client that has closed both halves looks the same until a keep-alive
		// probe fails, and a silent server would hold the connection for ever.
		go func() {
			if awaitReset(r.inside) {
				takenOver.Store(true)
				_ = r.outside.SetReadDeadline(time.Unix(1, 0))
			}
		}()
	}
	replies.Wait()
	if err != nil || replyErr != nil {
		r.reset()
	}
}

// finish ends one direction: cleanly, by closing that half alone, or after a
// failure by making the other direction stop too.
func (r *relay) finish(to net.Conn, err error) error {
	if err == nil {
		if half, ok := to.(interface{ CloseWrite() error }); ok {
			// If the peer is gone, the other direction finds out, after reading what it left.
			_ = half.CloseWrite()
			return nil
		}
		return to.Close()
	}
	deadline := time.Now().Add(resetGrace)
	_ = r.inside.SetDeadline(deadline)
	_ = r.outside.SetDeadline(deadline)
	return err
}

// reset aborts both sides, so that neither takes a cut stream for a whole one.
func (r *relay) reset() {
	for _, conn := range []net.Conn{r.inside, r.outside} {
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn()
		}
		if tcp, ok := conn.(Conn); ok {
			_ = tcp.SetLinger(0)
		}
		conn.Close()
	}
}

// send passes on the part of an inspected message that has not gone out yet.
func (r *relay) send(message []byte) error {
	_, err := r.outside.Write(message[r.sent:])
	r.sent = 0
	return err
}

// sendEarly passes on the start of a message that may yet turn out to be TLS
// or HTTP. No server of those acts on so little, while a server of another
// protocol may be waiting for just these bytes.
func (r *relay) sendEarly(start []byte) error {
	err := r.send(start)
	r.sent = len(start)
	return err
}

// pass forwards n bytes unread.
func (r *relay) pass(n int64) error {
	buffered, _ := r.in.Peek(int(min(n, int64(r.in.Buffered()))))
	if _, err := r.outside.Write(buffered); err != nil {
		return err
	}
	_, _ = r.in.Discard(len(buffered))
	if n -= int64(len(buffered)); n == 0 {
		return nil
	}
	_, err := io.CopyN(r.outside, r.inside, n)
	return err
}
