package mcp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/gateway"
)

// dial prepares the way to a remote server, through a gateway with its own policy.
func (k *serverRunner) dial(_, ctx context.Context, l *link) (sdk.Transport, error) {
	g, secrets, err := k.scope.GatewayFor(ctx, k.confinement)
	if err != nil {
		return nil, withHint(err)
	}
	l.stop = g.Close
	origin, _ := url.Parse(k.entry.URL) // Check has parsed it
	through := &remote{link: l, gateway: g, origin: origin, headers: withPlaceholders(k.entry.Headers, secrets)}
	return &sdk.StreamableClientTransport{Endpoint: k.entry.URL, HTTPClient: &http.Client{Transport: through}, MaxEventSize: 2 * maxMessage}, nil
}

// remote adds a server's headers to requests, and watches the replies.
type remote struct {
	link    *link
	gateway *gateway.Gateway
	origin  *url.URL
	headers map[string]string
}

func (r *remote) RoundTrip(req *http.Request) (*http.Response, error) {
	if strings.EqualFold(req.URL.Host, r.origin.Host) {
		req = req.Clone(req.Context())
		for name, value := range r.headers {
			req.Header.Set(name, value)
		}
	}
	var t *trace.Call
	if e := exchangeOf(req.Context()); e != nil {
		t = e.trace
	}
	reply, err := r.send(req, t)
	if refusal, ok := errors.AsType[*gateway.Refusal](err); ok {
		r.link.diagnostics.denied(box.Denial{Kind: "network", Target: refusal.Target, Hint: refusal.Reason + ": " + refusal.Hint})
	}
	if err != nil {
		return nil, err
	}
	body := &tap{
		ReadCloser: reply.Body, link: r.link, exchange: exchangeOf(req.Context()),
		events: strings.HasPrefix(strings.ToLower(reply.Header.Get("Content-Type")), "text/event-stream"),
	}
	reply.Body = body
	if body.events {
		return reply, nil
	}
	// The SDK gives up the connection when it cannot read a body, but only the call when a request fails.
	defer body.Close()
	whole, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	reply.Body = io.NopCloser(bytes.NewReader(whole))
	return reply, nil
}

func (r *remote) send(req *http.Request, t *trace.Call) (*http.Response, error) {
	if a := r.link.diagnostics.runner.account; a != nil && sameOrigin(req.URL, r.origin) {
		return a.send(r.gateway.Transport(t), req, t)
	}
	return r.gateway.Transport(t).RoundTrip(req)
}

// tap bounds the messages in a reply's body, and shows each to the link before the SDK has it.
type tap struct {
	io.ReadCloser
	link     *link
	exchange *exchange
	// events says that the body is a stream of events, and not one message.
	events        bool
	line, message []byte
}

func (t *tap) Read(buffer []byte) (int, error) {
	n, err := t.ReadCloser.Read(buffer)
	if len(t.line)+len(t.message)+n > maxMessage {
		if t.exchange != nil {
			t.exchange.abort(errTooLarge)
		}
		return 0, errTooLarge
	}
	if t.events {
		t.split(buffer[:n])
	} else {
		t.message = append(t.message, buffer[:n]...)
	}
	if err == io.EOF {
		t.deliver()
	}
	return n, err
}

func (t *tap) split(data []byte) {
	for piece := range bytes.Lines(data) {
		t.line = append(t.line, piece...)
		if !bytes.HasSuffix(piece, []byte("\n")) {
			return
		}
		if payload, ok := bytes.CutPrefix(t.line, []byte("data:")); ok {
			t.message = append(t.message, payload...)
		} else if len(bytes.TrimSpace(t.line)) == 0 {
			t.deliver()
		}
		t.line = t.line[:0]
	}
}

func (t *tap) deliver() {
	if message, err := jsonrpc.DecodeMessage(t.message); err == nil {
		t.link.observe(message, t.exchange)
	}
	t.message = nil
}
