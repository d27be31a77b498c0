// Package oidc signs people in at an OpenID Connect provider, by the authorization-code flow.
package oidc

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/server/token"
)

// Bounds on what is asked of the provider: each request's time and reply, and the connections to one host.
const (
	timeout        = 10 * time.Second
	maxReply       = 1 << 20
	maxConnections = 16
)

// Provider is a [server.SignIn].
type Provider struct {
	config       config.OIDC
	clientSecret string
	redirect     string
	client       *http.Client
	logger       *slog.Logger
}

// New asks the provider nothing, so that a server starts without it. It takes the client
// secret out of the environment, where a pattern in env_passthrough could pass it to a sandbox.
func New(c config.Serve, logger *slog.Logger) (*Provider, error) {
	p := &Provider{config: *c.OIDC, redirect: strings.TrimSuffix(c.URL, "/") + "/", logger: logger}
	p.config.UserClaim, p.config.GroupsClaim = cmp.Or(c.OIDC.UserClaim, "email"), cmp.Or(c.OIDC.GroupsClaim, "groups")
	if p.config.Scopes == nil {
		p.config.Scopes = []string{"email", "profile"}
	}
	for _, user := range c.OIDC.Accounts {
		if !token.IsName(user) || isDerived(user) {
			return nil, fmt.Errorf("serve.oidc.accounts: %.80q cannot name a user: %s; nor may it end like a name that Mitten derives", user, token.NameRule)
		}
	}
	if name := c.OIDC.ClientSecretEnv; name != "" {
		if p.clientSecret = strings.TrimSpace(os.Getenv(name)); p.clientSecret == "" {
			// It is not repeated, since it may be the secret in the wrong place.
			return nil, hint.With(errors.New("serve.oidc.client_secret_env: that variable is empty or not set"), "write the variable's name, without ${…}, and set it in the server's environment")
		}
		if err := os.Unsetenv(name); err != nil {
			return nil, err
		}
	}
	p.client = &http.Client{
		Timeout:   timeout,
		Transport: guarded{&http.Transport{Proxy: http.ProxyFromEnvironment, MaxConnsPerHost: maxConnections, IdleConnTimeout: time.Minute}},
		CheckRedirect: func(_ *http.Request, via []*http.Request) error {
			if via[0].Method != http.MethodGet || len(via) > 3 { // a POST holds the client secret
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	return p, nil
}

// guarded sends nothing in the clear, and bounds each reply.
type guarded struct{ next http.RoundTripper }

var errInTheClear = errors.New("the provider names an address with plain HTTP, off loopback")

func (g guarded) RoundTrip(r *http.Request) (*http.Response, error) {
	if !config.IsSecure(r.URL.String()) {
		return nil, errInTheClear
	}
	reply, err := g.next.RoundTrip(r)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxReply)
	}
	return reply, err
}

// derive makes the state, the nonce and PKCE's verifier from a tab's secret. None of them gives away another.
func derive(secret, purpose string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(purpose))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// discover is done for each step. Sign-ins are rare, and so no withdrawn key is ever trusted.
func (p *Provider) discover(ctx context.Context) (*oidc.Provider, *oauth2.Config, error) {
	provider, err := oidc.NewProvider(ctx, p.config.Issuer)
	if err != nil {
		return nil, nil, p.unavailable("discovery", err)
	}
	flow := &oauth2.Config{
		ClientID: p.config.ClientID, ClientSecret: p.clientSecret, Endpoint: provider.Endpoint(), RedirectURL: p.redirect,
		Scopes: append([]string{oidc.ScopeOpenID}, slices.DeleteFunc(slices.Clone(p.config.Scopes), func(s string) bool { return s == oidc.ScopeOpenID })...),
	}
	if !config.IsSecure(flow.Endpoint.AuthURL) { // the console would go there
		return nil, nil, p.unavailable("discovery", errors.New("its authorization_endpoint is not an https address"))
	}
	if p.clientSecret == "" {
		flow.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return provider, flow, nil
}

// Begin implements [server.SignIn].
func (p *Provider) Begin(ctx context.Context, secret string) (url, state string, err error) {
	_, flow, err := p.discover(oidc.ClientContext(ctx, p.client))
	if err != nil {
		return "", "", err
	}
	state = derive(secret, "state")
	return flow.AuthCodeURL(state, oidc.Nonce(derive(secret, "nonce")), oauth2.S256ChallengeOption(derive(secret, "verifier"))), state, nil
}

// Finish implements [server.SignIn].
func (p *Provider) Finish(ctx context.Context, secret, state, code string) (server.Person, error) {
	if code == "" || !hmac.Equal([]byte(state), []byte(derive(secret, "state"))) {
		return server.Person{}, connect.NewError(connect.CodeInvalidArgument, errors.New("that is not the answer to this sign-in: sign in again"))
	}
	ctx = oidc.ClientContext(ctx, p.client)
	provider, flow, err := p.discover(ctx)
	if err != nil {
		return server.Person{}, err
	}
	granted, err := flow.Exchange(ctx, code, oauth2.VerifierOption(derive(secret, "verifier")))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode == "invalid_grant" {
		return server.Person{}, connect.NewError(connect.CodeInvalidArgument, errors.New("the provider does not take this code, which may be used or old: sign in again"))
	} else if ok { // its body could quote the request
		return server.Person{}, p.unavailable("redeeming the code", fmt.Errorf("status %d, %.40q: check client_id and the client secret", refusal.Response.StatusCode, refusal.ErrorCode))
	} else if err != nil {
		return server.Person{}, p.unavailable("redeeming the code", err)
	}
	raw, _ := granted.Extra("id_token").(string)
	id, err := provider.VerifierContext(ctx, &oidc.Config{ClientID: p.config.ClientID}).Verify(ctx, raw)
	if err != nil {
		p.logger.Warn("an ID token does not verify", "error", display.Ends(err.Error(), 500))
		return server.Person{}, denied("the provider's ID token does not verify: the server's log says why")
	} else if id.Subject == "" || !hmac.Equal([]byte(id.Nonce), []byte(derive(secret, "nonce"))) {
		return server.Person{}, denied("the provider's ID token is not for this sign-in: sign in again")
	}
	claims, err := p.claims(ctx, provider, granted, id)
	if err != nil {
		return server.Person{}, p.unavailable("reading the claims", err)
	}
	return p.admit(id.Subject, claims)
}

// claims asks the UserInfo endpoint for what the ID token lacks, as the standard lets a provider keep it there.
func (p *Provider) claims(ctx context.Context, provider *oidc.Provider, granted *oauth2.Token, id *oidc.IDToken) (map[string]any, error) {
	var claims, more map[string]any
	if err := id.Claims(&claims); err != nil {
		return nil, err
	}
	needsGroups := len(p.config.Admins.Groups)+len(p.config.Approvers.Groups) > 0
	if provider.UserInfoEndpoint() == "" || claims[p.config.UserClaim] != nil && (!needsGroups || claims[p.config.GroupsClaim] != nil) {
		return claims, nil
	}
	info, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(granted))
	if err != nil {
		return nil, err
	} else if info.Subject != id.Subject {
		return nil, errors.New("UserInfo is about another subject than the ID token")
	} else if err := info.Claims(&more); err != nil {
		return nil, err
	}
	// An address is verified only on the word of the answer that gave it.
	if claims["email"] == nil {
		delete(claims, "email")
		delete(claims, "email_verified")
	} else {
		delete(more, "email_verified")
	}
	maps.Copy(more, claims)
	return more, nil
}

// unavailable keeps the cause to the log, since it can name what lies behind the server.
func (p *Provider) unavailable(step string, cause error) error {
	p.logger.Warn("cannot use the identity provider", "step", step, "error", display.Ends(cause.Error(), 500))
	return connect.NewError(connect.CodeUnavailable, errors.New("the identity provider cannot be used now, and the server's log says why; a token still works"))
}

func denied(format string, args ...any) error {
	return connect.NewError(connect.CodePermissionDenied, fmt.Errorf(format, args...))
}
