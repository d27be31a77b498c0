package forward

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/server/relay"
)

// connect dials nothing yet. A connection, once made, stays for as long as its replica has its row and answers pings.
func (c *Channel) connect(to Replica) peer {
	life, end := context.WithCancel(c.life)
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, context.AfterFunc(life, func() { conn.Close() })}, nil
	}
	transport := func() *http.Transport {
		return &http.Transport{
			DialContext: dial, TLSHandshakeTimeout: patience,
			Protocols: new(http.Protocols), HTTP2: http2Config(), DisableCompression: true,
			TLSClientConfig: c.tlsConfig(func(key []byte) error {
				if !bytes.Equal(key, to.Key) {
					return errStranger
				}
				return nil
			}),
		}
	}
	p := peer{to, transport(), transport(), life, end}
	p.streams.Protocols.SetHTTP2(true)
	p.upgrades.Protocols.SetHTTP1(true)
	// When a connection that it has used before breaks, net/http sends some requests again.
	p.upgrades.DisableKeepAlives = true
	return p
}

// A watchedConn is closed when a context ends.
type watchedConn struct {
	net.Conn
	unwatch func() bool
}

func (c watchedConn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}

// A sender takes the requests of one client to one replica. Its errors are those of [relay.Peers.Forward].
type sender struct {
	channel  *Channel
	to       string
	envelope envelope
}

func (c *Channel) sender(r *http.Request, to string, hop relay.Hop) sender {
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return sender{c, to, envelope{Hop: hop, Client: r.RemoteAddr, TLS: r.TLS != nil, Unix: unix, Nonce: rand.Text()}}
}

var errNoRow = errors.New("the database has no such replica")

func (s sender) RoundTrip(r *http.Request) (*http.Response, error) {
	directory := s.channel.directory
	known, ok := directory.find(s.to)
	failure := &relay.Unreachable{Replica: s.to, Cause: errNoRow}
	var reply *http.Response
	if ok {
		reply, failure = s.send(known, r)
	}
	if failure != nil && !failure.Sent { // it may have started again, with another key
		err := directory.refresh(r.Context())
		if now, ok := directory.find(s.to); ok && now.streams != known.streams {
			reply, failure = s.send(now, r)
		} else if err != nil {
			failure.Cause = errors.Join(failure.Cause, err)
		}
	}
	if failure != nil {
		return nil, failure
	}
	var m moved
	if reply.StatusCode == http.StatusMisdirectedRequest && json.Unmarshal([]byte(reply.Header.Get(movedHeader)), &m) == nil && m.Nonce == s.envelope.Nonce {
		reply.Body.Close()
		return nil, &m.Moved
	}
	return reply, nil
}

func (s sender) send(to peer, r *http.Request) (*http.Response, *relay.Unreachable) {
	// The transport asks for another connection only when the replica has refused the stream unread.
	var sent atomic.Bool
	out := r.Clone(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { sent.Store(false) }, GotConn: func(httptrace.GotConnInfo) { sent.Store(true) },
	}))
	out.URL.Scheme, out.URL.Host = "https", to.Address
	text, _ := json.Marshal(s.envelope) // all its fields encode
	out.Header.Set(envelopeHeader, string(text))
	var err error
	if out.Body != nil {
		if out.Body, err = r.GetBody(); err != nil {
			return nil, &relay.Unreachable{Replica: s.to, Cause: err}
		}
	}
	transport := to.streams
	if out.Header.Get("Upgrade") != "" {
		transport = to.upgrades
	}
	reply, err := transport.RoundTrip(out)
	if err != nil {
		return nil, &relay.Unreachable{Replica: s.to, Sent: sent.Load(), Cause: err}
	}
	return reply, nil
}

// Client implements [relay.Peers].
func (c *Channel) Client(r *http.Request, to string, hop relay.Hop) *http.Client {
	return &http.Client{Transport: c.sender(r, to, hop)}
}

// Forward implements [relay.Peers]. It takes the body from r.GetBody, once for each try.
func (c *Channel) Forward(w http.ResponseWriter, r *http.Request, to string, hop relay.Hop) (failure error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if r.Header.Get("Upgrade") != "" {
		go c.watch(ctx, to, cancel)
	}
	proxy := &httputil.ReverseProxy{
		// A reply of unknown length is flushed at each write. This lets any other go out in one piece.
		FlushInterval: 10 * time.Millisecond,
		Transport:     c.sender(r, to, hop), BufferPool: buffers, ErrorLog: quiet,
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL.RawQuery = pr.In.URL.RawQuery
			pr.Out.Header.Del("Expect") // this replica answers that, by reading
		},
		ModifyResponse: func(reply *http.Response) error {
			endInBand(reply, &relay.Unreachable{Replica: to, Sent: true})
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	switch failure.(type) { //nolint:errorlint // the proxy wraps nothing that the sender returns
	case nil, *relay.Moved, *relay.Unreachable:
		return failure
	}
	return &relay.Unreachable{Replica: to, Sent: true, Cause: failure}
}

// watch calls lost when a replica stops answering pings, which HTTP/1 does not have.
func (c *Channel) watch(ctx context.Context, name string, lost func()) {
	if _, known := c.directory.find(name); !known {
		_ = c.directory.refresh(ctx) // the request itself reports a failure
	}
	for ctx.Err() == nil {
		to, _ := c.directory.find(name)
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+to.Address+watchPath, nil)
		if err != nil || to.streams == nil {
			return
		}
		reply, err := to.streams.RoundTrip(r)
		if err == nil {
			reply.Body.Close()
			return
		}
		// Its row may have been an old one.
		err = c.directory.refresh(ctx)
		if now, _ := c.directory.find(name); err != nil || cmp.Or(now.streams, to.streams) == to.streams {
			lost()
		}
	}
}

var (
	quiet   = slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)
	buffers = new(bufferPool)
)

type (
	buffer     = [32 << 10]byte
	bufferPool struct{ pool sync.Pool }
)

func (b *bufferPool) Get() []byte {
	if used, ok := b.pool.Get().(*buffer); ok {
		return used[:]
	}
	return new(buffer)[:]
}

func (b *bufferPool) Put(used []byte) { b.pool.Put((*buffer)(used)) }
