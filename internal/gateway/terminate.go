package gateway

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/display"
)

const unusedLife = 3 * time.Second

// terminate answers the client's TLS handshake itself, and passes each request
// on over a verified connection of its own, with the secrets filled in.
func (r *relay) terminate(ctx context.Context, hello []byte) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := r.accept(ctx, hello)
	if err != nil {
		if _, told := errors.AsType[*Refusal](err); !told && ctx.Err() == nil && !errors.Is(err, io.EOF) {
			r.refused(&Refusal{
				Target: r.target.String(), Reason: "TLS with the gateway, which stands in for a secret's host, failed (" + display.Printable(err.Error(), 260) + ")",
				Hint: "have the client trust $" + certFileVariable + " and speak HTTP, or narrow the hosts under secrets." + r.secrets[0].name,
			})
		}
		return
	}
	defer client.Close()

	// The server may close its connection long before the client does, and
	// soon gives up on one that is left without a handshake.
	var used atomic.Bool
	defer time.AfterFunc(unusedLife, func() {
		if !used.Swap(true) {
			r.outside.Close()
		}
	}).Stop()
	upstream, err := r.gateway.newTransport(func(dialCtx context.Context, _, _ string) (net.Conn, error) {
		if !used.Swap(true) {
			return r.outside, nil
		}
		return r.gateway.Dial(dialCtx, r.target)
	})
	if err != nil {
		r.refused(&Refusal{Target: r.target.String(), Reason: err.Error(), Hint: "fix or unset " + certFileVariable})
		return
	}
	defer upstream.CloseIdleConnections()
	upstream.ForceAttemptHTTP2 = client.ConnectionState().NegotiatedProtocol == "h2"
	serveConn(ctx, client, r.forwarder(upstream))
}

func (r *relay) accept(ctx context.Context, hello []byte) (*tls.Conn, error) {
	conn := tls.Server(replayConn{Conn: r.inside, reader: io.MultiReader(bytes.NewReader(hello), r.in)}, &tls.Config{
		// HTTP/1.1 comes first because it can upgrade; gRPC offers h2 alone.
		NextProtos:             []string{"http/1.1", "h2", "http/1.0"},
		SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			a, err := r.gateway.authority()
			if err != nil {
				return nil, err
			}
			if time.Now().After(a.cert.NotAfter) {
				// Told here, since the failure sends the client an alert at once.
				refusal := r.expired()
				r.refused(refusal)
				return nil, refusal
			}
			return a.leaf(r.target.Host, time.Now())
		},
	})
	return conn, conn.HandshakeContext(ctx)
}

// expired explains the end of the authority. A new one would not help running
// programs, which have read their roots.
func (r *relay) expired() *Refusal {
	return &Refusal{
		Target: r.target.String(),
		Reason: fmt.Sprintf("the authority that stands in for a secret's hosts lasts %d days, and this session is older", authorityLife/(24*time.Hour)),
		Hint:   "start a new session, or restart Mitten",
	}
}

func (r *relay) forwarder(upstream http.RoundTripper) http.Handler {
	forward := &httputil.ReverseProxy{
		Rewrite: r.rewrite,
		Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
			return r.gateway.exchange(upstream, req, r.target, r.secrets)
		}),
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { r.fail(w, http.StatusBadGateway, err) },
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// For an absolute URL, req.Host is the URL's, and is the only one sent on.
		for _, host := range append(req.Header.Values("Host"), req.Host) {
			if host != "" && !r.target.isCalled(host) {
				r.fail(w, http.StatusForbidden, r.target.mismatch("HTTP Host", host))
				return
			}
		}
		// In a tunnel or an opaque URL, the server would find a host that was not checked.
		if req.Method == http.MethodConnect || req.URL.Opaque != "" || strings.EqualFold(req.Header.Get("Upgrade"), "h2c") {
			r.fail(w, http.StatusForbidden, r.unreadable("it asks a secret's host for a tunnel"))
			return
		}
		// A reply may start before its request has ended.
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header()["Content-Type"] = nil // or the server would guess one
		forward.ServeHTTP(w, req)
	})
}

func (r *relay) rewrite(p *httputil.ProxyRequest) {
	// The certificate is verified for this name. On loopback, that is the spelling the client used.
	named := r.target
	if host, ok := hostOf(p.In.Host); ok {
		named.Host = host
	}
	p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.User = "https", named.String(), nil
	// Put back what a reverse proxy drops, since the client means to reach the server itself.
	p.Out.URL.RawQuery, p.Out.Trailer = p.In.URL.RawQuery, p.In.Trailer
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[name]; ok {
			p.Out.Header[name] = values
		}
	}
}

func (r *relay) fail(w http.ResponseWriter, status int, err error) {
	text := fmt.Sprintf("mitten: %v", err)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		r.refused(refusal)
		text += "\n  hint: " + refusal.Hint
	}
	w.Header().Set("Connection", "close")
	http.Error(w, text, status)
}

// serveConn serves HTTP on one connection, until it or ctx ends.
func serveConn(ctx context.Context, conn net.Conn, handler http.Handler) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	var hijacked atomic.Bool
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			// The server forgets an upgraded connection, which ends with its handler.
			defer func() {
				if hijacked.Load() {
					done()
				}
			}()
			handler.ServeHTTP(w, req)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateHijacked:
				hijacked.Store(true)
			case http.StateClosed:
				done()
			}
		},
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:               maxHead,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: 32},
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(io.Discard, "", 0),
	}
	_ = server.Serve(&oneConn{conn: conn, done: ctx.Done()})
}

// oneConn is a listener that yields one connection, and fails once that is done.
type oneConn struct {
	conn net.Conn
	once sync.Once
	done <-chan struct{}
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	l.once.Do(func() { conn = l.conn })
	if conn != nil {
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *oneConn) Close() error   { return nil }
