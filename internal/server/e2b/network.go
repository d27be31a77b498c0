package e2b

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
)

const allTraffic, maxDestinations = "0.0.0.0/0", 256

// network is what a request asks about the ways in and out.
type network struct {
	AllowOut             []string `json:"allowOut,omitempty"`
	DenyOut              []string `json:"denyOut,omitempty"`
	AllowPublicTraffic   *bool    `json:"allowPublicTraffic,omitempty"`
	ExposeLocalhostPorts *bool    `json:"exposeLocalhostPorts,omitempty"`
}

func is(flag *bool, value bool) bool { return flag != nil && *flag == value }

// narrowNetwork returns the network of a session's policy, or nil for the server's.
// In E2B's API an allow list limits nothing by itself: it makes exceptions to a denial.
func (a *API) narrowNetwork(internet *bool, n network) (any, error) {
	closed := is(internet, false) || slices.Contains(n.DenyOut, allTraffic)
	switch {
	case len(n.AllowOut)+len(n.DenyOut) > maxDestinations:
		return nil, status(connect.CodeInvalidArgument, "allow_out and deny_out have at most %d entries together", maxDestinations)
	case is(n.AllowPublicTraffic, true) && !a.PublicPorts:
		return nil, status(connect.CodePermissionDenied, "on this server a port needs its sandbox's traffic access token: the operator can set serve.e2b_public_ports")
	case is(n.ExposeLocalhostPorts, false):
		return nil, unsupported("hiding the ports that listen on localhost")
	case len(n.DenyOut) > 0 && !closed:
		return nil, unsupported("denying only some addresses; deny %s, and list the rest under allow_out", allTraffic)
	}
	var allowed []any
	for _, host := range n.AllowOut {
		if host == allTraffic {
			closed = false
			continue
		}
		if strings.Contains(host, ":") && !strings.Contains(host, "/") {
			host = "[" + host + "]"
		}
		d, err := policy.ParseDestination(host + ":*")
		if err != nil {
			return nil, status(connect.CodeInvalidArgument, "allow_out: %.300s", err)
		}
		common := grant.CommonNetwork(a.Network, policy.Network{Allow: []policy.Destination{d}})
		if common.IsNone() {
			return nil, status(connect.CodePermissionDenied, "allow_out: this server does not allow %.100s: the operator can list it under policy.network", d.Host)
		}
		for _, d := range common.Allow {
			allowed = append(allowed, d.String())
		}
	}
	switch {
	case !closed:
		return nil, nil
	case allowed == nil:
		return "none", nil
	}
	return allowed, nil
}

// isPublic is asked at each request, since the config may have changed.
func (a *API) isPublic(found record) bool {
	return a.PublicPorts && !is(found.Network.AllowPublicTraffic, false)
}

// ourCredential matches a token, or what [credential] makes. A program in the sandbox may use the same headers for its own.
var ourCredential = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(token.Prefix + `|^\w{8}_[0-9a-f]{64}$`) })

// servePort passes a request on to a program in the sandbox, which gets to see no credential.
func (a *API) servePort(w http.ResponseWriter, r *http.Request, found record, port int, visitor bool) {
	if found.paused() {
		a.refuse(w, r, gone(sandboxID(found.ID), "it is paused"))
		return
	}
	r = r.Clone(r.Context())
	for _, name := range []string{trafficHeader, accessHeader, "X-Api-Key"} {
		if slices.ContainsFunc(r.Header.Values(name), ourCredential().MatchString) {
			r.Header.Del(name)
		}
	}
	if err := a.host.Forward(w, r, found.ID, port, visitor); err != nil {
		a.answer(w, r, err)
	}
}
