package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
)

// account is one session's use of a remote server's login. It holds no token: each request reads
// the file, and so sees another process's refresh, login or logout.
type account struct {
	name   string
	entry  server
	origin *url.URL
	file   loginFile
	policy policy.Policy
	// secrets redacts each token from the moment that it is known.
	secrets *secrets.Set
	gateway func(context.Context, policy.Policy) (*gateway.Gateway, []gateway.Secret, error)
}

// newAccount takes the server's own policy.
func newAccount(s *scope.Scope, name string, entry server, own policy.Policy) *account {
	a := &account{name: name, entry: entry, file: storageOf(s).loginOf(name, entry), policy: own, secrets: s.Secrets}
	a.origin, _ = url.Parse(entry.URL) // Check has parsed it
	a.gateway = func(ctx context.Context, p policy.Policy) (*gateway.Gateway, []gateway.Secret, error) {
		g, granted, err := s.GatewayFor(ctx, scope.Confinement{Name: "mcp_servers." + name, Policy: p, Secrets: config.MCPServer(entry).SecretNames()})
		if err != nil {
			return nil, nil, withHint(err)
		}
		return g, granted, nil
	}
	return a
}

func (a *account) key(name string) string { return "mcp_servers." + a.name + "." + name }

const lapsed = "its login has lapsed"

// loginError is a failure that a new login may mend. Its message names the command.
type loginError struct{ reason, fix string }

func (e *loginError) Error() string { return e.reason + "; " + e.fix }

func (a *account) needsLogin(reason string) *loginError {
	return &loginError{reason, "run " + Login{Server: a.name}.Command("login")}
}

// adopt takes what was read of the login.
func (a *account) adopt(c credentials, err error) (credentials, error) {
	if err != nil {
		return c, a.needsLogin(err.Error())
	}
	a.conceal(c)
	return c, nil
}

func (a *account) conceal(c credentials) {
	a.secrets.Conceal(family(a.name)+" login", c.AccessToken, c.RefreshToken, c.ClientSecret)
}

// word puts an error of the flow on one line, without a token, or a URL that may hold a key.
func (a *account) word(err error) string {
	if refusal, ok := errors.AsType[*hint.Error](err); ok {
		err = refusal
	} else if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	} else if reply, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		err = fmt.Errorf("the authorization server answered %s %s", cmp.Or(reply.ErrorCode, reply.Response.Status), reply.ErrorDescription)
	}
	return display.Line(a.secrets.Redactor().String(err.Error()), 1000)
}

// send makes a request to the server with the login's token, if there is a login. It repeats one that the
// server refused as unauthorized, which has had no effect, once the token is refreshed.
func (a *account) send(via http.RoundTripper, req *http.Request, t *trace.Call) (*http.Response, error) {
	// The SDK copes with the refusal of a stream, and a closing session may not live to save a refresh.
	call, closing := req.Method == http.MethodPost, req.Method == http.MethodDelete
	c, err := a.adopt(a.file.read(req.Context()))
	if err == nil && c.isDue() && c.RefreshToken != "" && !closing {
		c, err = a.refresh(req.Context(), c, t)
	}
	for repeated := false; ; repeated = true {
		if err == nil && c.Format > 0 && c.AccessToken == "" {
			err = a.needsLogin(lapsed)
		}
		if err != nil && call {
			return nil, err
		}
		attempt := req.Clone(req.Context())
		if c.AccessToken != "" {
			attempt.Header.Set("Authorization", "Bearer "+c.AccessToken)
		}
		if repeated && req.GetBody != nil {
			attempt.Body, _ = req.GetBody() // it reads from memory
		}
		reply, failure := via.RoundTrip(attempt)
		if failure != nil {
			return nil, failure
		}
		if reply.StatusCode == http.StatusUnauthorized && c.AccessToken != "" && !repeated && !closing {
			reply.Body.Close()
			c, err = a.refresh(req.Context(), c, t)
		} else if refusal := a.refusal(reply, c); refusal != nil && call {
			reply.Body.Close()
			return nil, refusal
		} else {
			return reply, nil
		}
	}
}

// refusal returns nil unless the reply asks for a login, or for a wider one.
func (a *account) refusal(reply *http.Response, c credentials) *loginError {
	switch bearer := challenge(reply); {
	case reply.StatusCode == http.StatusUnauthorized && c.Format == 0:
		e := a.needsLogin("it needs a login")
		e.fix += ", or give it a token under " + a.key("headers")
		return e
	case reply.StatusCode == http.StatusUnauthorized:
		return a.needsLogin("it refuses its login")
	case reply.StatusCode == http.StatusForbidden && bearer["error"] == "insufficient_scope":
		scopes := slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Scopes, strings.Fields(bearer["scope"])))))
		e := a.needsLogin("its login lacks a scope")
		e.fix = fmt.Sprintf("set %s to [%s], then %s", a.key("oauth.scopes"), a.word(errors.New(strings.Join(scopes, ", "))), e.fix)
		return e
	}
	return nil
}

// challenge returns the parameters of a reply's Bearer challenge.
func challenge(reply *http.Response) map[string]string {
	challenges, _ := oauthex.ParseWWWAuthenticate(reply.Header.Values("WWW-Authenticate"))
	for _, c := range challenges {
		if c.Scheme == "bearer" {
			return c.Params
		}
	}
	return nil
}

// refresh replaces stale, unless someone else has meanwhile. A refresh token may be good for one
// use, and a second use may end the login, so the file is locked from its reading to its saving.
func (a *account) refresh(ctx context.Context, stale credentials, t *trace.Call) (credentials, error) {
	c := stale
	var failure error
	err := a.file.update(ctx, func(old []byte) ([]byte, error) {
		c, failure = a.adopt(a.file.decode(old))
		if failure != nil || c.AccessToken != stale.AccessToken || !c.RefreshAt.Equal(stale.RefreshAt) {
			return old, nil
		} else if c, failure = a.renew(ctx, c, t); failure != nil {
			return old, nil
		}
		return encode(c)
	})
	if err != nil {
		return c, fmt.Errorf("cannot refresh its login: %w", err)
	}
	return c, failure
}

// renew trades the refresh token for new tokens.
func (a *account) renew(ctx context.Context, c credentials, t *trace.Call) (credentials, error) {
	if c.RefreshToken == "" {
		return c, a.needsLogin(lapsed)
	}
	// The reply may hold the only valid refresh token, so it is awaited even if the call is cancelled.
	ctx = context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, a.client(t, nil))
	secret, err := a.secretOf(ctx, c)
	if err != nil {
		return c, err
	}
	// Unlike oauth2.Config, this can name the resource, which MCP requires.
	token, err := (&clientcredentials.Config{
		ClientID: c.ClientID, ClientSecret: secret, TokenURL: c.TokenURL, AuthStyle: c.AuthStyle,
		EndpointParams: url.Values{"grant_type": {"refresh_token"}, "refresh_token": {c.RefreshToken}, "resource": {c.Resource}},
	}).Token(ctx)
	if reply, ok := errors.AsType[*oauth2.RetrieveError](err); ok && reply.ErrorCode == "invalid_grant" {
		c.AccessToken, c.RefreshToken, err = "", "", nil
	} else if err == nil {
		err = c.take(token)
	}
	if err != nil {
		e := a.needsLogin("its login cannot be refreshed: " + a.word(err))
		_, fix := hint.Split(err)
		e.fix = cmp.Or(fix, "try again, or "+e.fix)
		return c, e
	}
	a.conceal(c)
	return c, nil
}

// secretOf returns the secret of c's client, or "" for a public client.
func (a *account) secretOf(ctx context.Context, c credentials) (string, error) {
	if c.ClientID != a.entry.OAuth.ClientID {
		return c.ClientSecret, nil
	}
	g, granted, err := a.gateway(ctx, a.policy)
	if err != nil {
		return "", err
	}
	g.Close()
	return a.clientSecret(granted).Value, nil
}

// loginPoll is how often the file is read while a server waits for a login.
const loginPoll = time.Second

// since tells one login from the next. A refresh does not change it.
func (a *account) since(ctx context.Context) time.Time {
	c, _ := a.file.read(ctx)
	return c.Since
}

// awaitLogin returns once there is a login other than the one made at since, or ctx has ended.
func (a *account) awaitLogin(ctx context.Context, since time.Time) {
	for a.since(ctx).Equal(since) && ctx.Err() == nil {
		select {
		case <-time.After(loginPoll):
		case <-ctx.Done():
		}
	}
}
