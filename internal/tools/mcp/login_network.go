package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
)

// Bounds on each request for metadata, a registration or a token.
const (
	oauthTimeout  = 15 * time.Second
	maxOAuthReply = 1 << 20
	maxRedirects  = 5
)

// gatewayTo returns a way to an address that the server or its metadata named. An authorization
// server may be any public host. A private address needs the server's own policy to allow it.
func (a *account) gatewayTo(ctx context.Context, u *url.URL) (*gateway.Gateway, []gateway.Secret, policy.Destination, error) {
	to, err := config.MCPServer{URL: u.String()}.Destination()
	if err != nil || u.Scheme != "https" && !config.IsLoopback(u) {
		return nil, nil, to, fmt.Errorf("a login needs https, which the address at %.200q lacks", u.Host)
	}
	// A pin skips the check for private addresses, so it must not open every port of its host.
	pinned := slices.ContainsFunc(slices.Collect(maps.Keys(a.policy.Hosts)), func(name string) bool {
		d, _ := policy.ParseDestination(name)
		return d.Host == to.Host
	})
	p := a.policy
	p.Network.Full = p.Network.Full || !pinned || to.Port == 443
	g, granted, err := a.gateway(ctx, p)
	return g, granted, to, err
}

// client makes the requests of OAuth itself, and notes their hosts on t. It shows each outcome to watch, if that is set.
func (a *account) client(t *trace.Call, watch func(body []byte, err error)) *http.Client {
	return &http.Client{
		Timeout: oauthTimeout,
		Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
			reply, body, err := a.fetch(req, t)
			if watch != nil {
				watch(body, err)
			}
			return reply, err
		}),
		CheckRedirect: func(req *http.Request, via []*http.Request) error {
			if via[0].Method != http.MethodGet && !sameOrigin(req.URL, via[0].URL) {
				return errors.New("it redirects a request that holds credentials to another host")
			} else if len(via) > maxRedirects {
				return fmt.Errorf("it redirects more than %d times", maxRedirects)
			}
			return nil
		},
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (a *account) fetch(req *http.Request, t *trace.Call) (*http.Response, []byte, error) {
	g, granted, to, err := a.gatewayTo(req.Context(), req.URL)
	if err != nil {
		return nil, nil, err
	}
	defer g.Close()
	// The server chooses the token endpoint, so it could otherwise have the client's secret sent to itself.
	if secret := a.clientSecret(granted); secret.Name != "" && req.Header.Get("Content-Type") == formType &&
		!slices.ContainsFunc(secret.Hosts, func(host policy.Destination) bool {
			return secrets.Reaches(policy.Network{Allow: []policy.Destination{to}}, host)
		}) {
		return nil, nil, hint.With(fmt.Errorf("the secret %s is not for %s, which issues the tokens", secret.Name, to),
			"if that host is right, add it to secrets.%s.hosts", secret.Name)
	}
	if sameOrigin(req.URL, a.origin) {
		req = req.Clone(req.Context())
		for name, value := range withPlaceholders(a.entry.Headers, granted) {
			req.Header.Set(name, value)
		}
	}
	reply, err := g.Transport(t).RoundTrip(req)
	if err != nil {
		return nil, nil, a.explain(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxOAuthReply+1))
	if err != nil {
		return nil, nil, err
	} else if len(body) > maxOAuthReply {
		return nil, nil, fmt.Errorf("the reply of %s is over the limit of %v", to, policy.Size(maxOAuthReply))
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, body, nil
}

const formType = "application/x-www-form-urlencoded"

// checkPage holds the page that a browser is to open to the rules for Mitten's own requests. It need
// not be reachable from here, since the browser may be on another machine.
func (a *account) checkPage(ctx context.Context, page *url.URL) error {
	g, _, to, err := a.gatewayTo(ctx, page)
	if err != nil {
		return err
	}
	defer g.Close()
	ctx, cancel := context.WithTimeout(ctx, oauthTimeout)
	defer cancel()
	conn, err := g.Dial(ctx, gateway.Target{Host: to.Host, Port: to.Port})
	if _, refused := errors.AsType[*gateway.Refusal](err); refused {
		return a.explain(err)
	} else if err == nil {
		conn.Close()
	}
	return nil
}

// explain gives a refusal the setting that would allow it for this server.
func (a *account) explain(err error) error {
	if refusal, ok := errors.AsType[*gateway.Refusal](err); ok {
		return hint.With(refusal, "%s", grant.OwnHint(a.key(""), refusal.Hint))
	}
	return err
}

// clientSecret returns the secret that the config gives the client, if any.
func (a *account) clientSecret(granted []gateway.Secret) gateway.Secret {
	for _, secret := range granted {
		if secret.Name == a.entry.OAuth.SecretName() {
			return secret
		}
	}
	return gateway.Secret{}
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }
