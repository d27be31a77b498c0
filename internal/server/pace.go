package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

const (
	// maxMessage bounds a request, and each message of an upload.
	maxMessage = 8 << 20
	// largeBody is the size from which a request takes one of its user's few
	// places for large ones. Decoded, it may take many times that.
	largeBody = 1 << 20
	// slowest is the rate, in bytes a second, that a body must keep up.
	slowest = 16 << 10
	// streamWindow is how much of one HTTP/2 request may lie unread.
	streamWindow = 256 << 10
)

// http2 leaves room for every request that may wait, with its stream and its unread body. With less, those would
// stall the rest of their connection, and keep a client from cancelling or approving one.
func (s *Server) http2() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams: 2 * s.mostOpen(), SendPingTimeout: time.Minute, WriteByteTimeout: 3 * s.readTimeout,
		MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: min(s.mostOpen()*streamWindow, 1<<30),
	}
}

// pace ends a request whose client is too slow to send its body, or to take the reply. The handler must call done before it returns.
func (s *Server) pace(w http.ResponseWriter, r *http.Request) (_ http.ResponseWriter, _ *http.Request, done func()) {
	// A copy, since net/http looks at the original's body to tell whether the connection can be used again.
	r = r.WithContext(r.Context())
	control := http.NewResponseController(w)
	done = func() {}
	if r.ContentLength != 0 {
		body := &pacedBody{ReadCloser: r.Body, control: control, readTimeout: s.readTimeout, credit: s.readTimeout}
		// This also bounds the wait for a body that no handler reads.
		body.setDeadline(time.Now().Add(s.readTimeout))
		r.Body, done = body, body.detach
	}
	return pacedWriter{w, control, 3 * s.readTimeout}, r, done
}

// pacedBody spends credit while it waits, and earns it back by the byte.
type pacedBody struct {
	io.ReadCloser
	readTimeout, credit time.Duration
	ended               bool

	mu sync.Mutex
	// control is nil once the handler has returned. A proxy's read can outlast that, and
	// a deadline would then crash the server under HTTP/2, or be the next request's under HTTP/1.
	control *http.ResponseController
}

func (b *pacedBody) setDeadline(deadline time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.control != nil {
		_ = b.control.SetReadDeadline(deadline)
	}
}

func (b *pacedBody) detach() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.control = nil
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	start := time.Now()
	b.setDeadline(start.Add(b.credit))
	n, err := b.ReadCloser.Read(p)
	b.credit = min(b.readTimeout, b.credit-time.Since(start)+time.Duration(n)*time.Second/slowest)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, status(connect.CodeDeadlineExceeded, "the body came too slowly: send at least %d KiB a second", slowest>>10)
	}
	if b.ended = errors.Is(err, io.EOF); err == nil || b.ended {
		// The deadline would otherwise end the call that follows.
		b.setDeadline(time.Time{})
	}
	return n, err
}

// Unpaced returns the body with no bound on its pace, for a known user's stream that waits for keys to be typed.
func (b *pacedBody) Unpaced() io.ReadCloser {
	b.setDeadline(time.Time{})
	return b.ReadCloser
}

type pacedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
}

func (w pacedWriter) Write(p []byte) (int, error) {
	defer w.within(w.timeout + time.Duration(len(p))*time.Second/slowest)()
	return w.ResponseWriter.Write(p)
}

func (w pacedWriter) Flush() {
	defer w.within(w.timeout)()
	_ = w.control.Flush() // the next write fails too
}

func (w pacedWriter) within(limit time.Duration) (done func()) {
	_ = w.control.SetWriteDeadline(time.Now().Add(limit))
	return func() { _ = w.control.SetWriteDeadline(time.Time{}) }
}

func (w pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

var errTooLarge = status(connect.CodeResourceExhausted, "the request is over %d MiB; send large content with UploadFile", maxMessage>>20)

// limitBody bounds every body but an upload's or an import's, which the disk quota does, and one that only passes through to a port.
func (s *Server) limitBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		uploads := r.URL.Path == api.MittenServiceUploadFileProcedure || r.URL.Path == api.MittenServiceImportCheckpointProcedure
		if uploads || strings.HasPrefix(r.URL.Path, filesPath) || strings.HasPrefix(r.URL.Path, portPath) {
			next.ServeHTTP(w, r)
			return
		}
		if r.ContentLength > maxMessage {
			s.refuse(w, r, errTooLarge)
			return
		}
		body := &limitedBody{ReadCloser: r.Body, ctx: r.Context()}
		defer body.release()
		r.Body = body
		next.ServeHTTP(w, r)
	})
}

type limitedBody struct {
	io.ReadCloser
	ctx   context.Context
	read  int
	place chan struct{}
}

func (b *limitedBody) Read(p []byte) (int, error) {
	if b.read > maxMessage {
		return 0, errTooLarge
	}
	if b.read > largeBody && b.place == nil {
		c := callerOf(b.ctx)
		if c.user == nil {
			return 0, errTooLarge
		}
		select {
		case c.large <- struct{}{}:
			b.place = c.large
		case <-b.ctx.Done():
			return 0, b.ctx.Err()
		}
	}
	n, err := b.ReadCloser.Read(p)
	b.read += n
	return n, err
}

func (b *limitedBody) release() {
	if b.place != nil {
		<-b.place
	}
}
