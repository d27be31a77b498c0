package gateway

import (
	"errors"
	"net"
	"net/http"

	"github.com/mitten/mitten/internal/box/trace"
)

// tracedRoundTrip notes each request's host for the audit record of its call.
func (g *Gateway) tracedRoundTrip(req *http.Request) (*http.Response, error) {
	reply, err := g.roundTrip(req)
	if _, refused := errors.AsType[*Refusal](err); refused || err == nil {
		trace.From(req.Context()).Connection(net.JoinHostPort(req.URL.Hostname(), portOf(req.URL)), !refused)
	}
	return reply, err
}
