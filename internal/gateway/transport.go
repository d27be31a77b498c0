package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/display"
)

// Transport makes requests from the supervisor under the same rules as a
// sandbox's. It follows no redirect, so a client has each hop checked.
//
// It decompresses nothing, except replies from a secret's hosts, which must be
// searched; those lose their Content-Encoding. A blocked request's error wraps
// a [*Refusal].
// Each host is noted on t, for the audit record.
func (g *Gateway) Transport(t *trace.Call) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		reply, err := g.roundTrip(req)
		if _, refused := errors.AsType[*Refusal](err); refused || err == nil {
			t.Connection(net.JoinHostPort(req.URL.Hostname(), portOf(req.URL)), !refused)
		}
		return reply, err
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (g *Gateway) roundTrip(req *http.Request) (*http.Response, error) {
	t, err := g.admit(req)
	var pool *http.Transport
	if err == nil {
		pool, err = g.pool()
	}
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	if secrets := g.secretsFor(t); len(secrets) > 0 && req.URL.Scheme == "https" {
		return g.exchange(pool, req, t, secrets)
	}
	reply, err := pool.RoundTrip(req)
	return reply, unverified(t, err)
}

// admit returns the target of a request that the policy allows.
func (g *Gateway) admit(req *http.Request) (Target, error) {
	if g.life.Err() != nil {
		return Target{}, net.ErrClosed
	}
	if req.URL.Scheme != "http" && req.URL.Scheme != "https" || req.URL.Opaque != "" {
		return Target{}, errors.New("the URL must start with http:// or https://")
	}
	port, _ := strconv.Atoi(portOf(req.URL)) // check refuses whatever a failure leaves
	t, refusal := g.check(Target{req.URL.Hostname(), port})
	if refusal != nil {
		return t, refusal
	}
	if req.Host != "" && !t.isCalled(req.Host) {
		return t, t.mismatch("HTTP Host", req.Host)
	}
	for name, values := range req.Header {
		for _, value := range values {
			if strings.EqualFold(name, "Host") && !t.isCalled(value) {
				return t, t.mismatch("HTTP Host", value)
			}
		}
	}
	if req.URL.Scheme == "http" {
		if refusal := inClear(t, g.secretsFor(t), req.Header); refusal != nil {
			return t, refusal
		}
	}
	return t, nil
}

func (g *Gateway) sharedTransport() (*http.Transport, error) {
	pool, err := g.newTransport(func(ctx context.Context, _, address string) (net.Conn, error) {
		host, digits, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(digits)
		return g.Dial(ctx, Target{host, port})
	})
	if err != nil {
		return nil, err
	}
	pool.ForceAttemptHTTP2 = true
	context.AfterFunc(g.life, pool.CloseIdleConnections)
	return pool, nil
}

func (g *Gateway) newTransport(dial func(context.Context, string, string) (net.Conn, error)) (*http.Transport, error) {
	roots, err := g.roots()
	if err != nil {
		return nil, err
	}
	return &http.Transport{
		DialContext:            dial,
		TLSClientConfig:        &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout:    dialTimeout,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        90 * time.Second,
		MaxIdleConns:           16,
		MaxResponseHeaderBytes: 1 << 20,
	}, nil
}

// unverified turns a server's failure to prove its name into a refusal.
func unverified(t Target, err error) error {
	failure, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return err
	}
	return &Refusal{
		Target: t.String(), Reason: fmt.Sprintf("its certificate cannot be verified (%s)", display.Printable(failure.Err.Error(), 260)),
		Hint: "if it comes from a private authority, start Mitten with " + certFileVariable + " naming a bundle that holds it",
	}
}
