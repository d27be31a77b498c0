package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/session/scope"
)

// LogIn has a person authorize Mitten at a remote server, and stores the tokens.
// A login that was there stays until the new one is complete.
func LogIn(ctx context.Context, s *scope.Scope, name string, entry config.MCPServer, person Person) (Login, error) {
	if entry.URL != "" && !entry.CanLogIn() {
		return Login{}, hint.With(fmt.Errorf("%s has an Authorization header in place of a login", name), "remove it from mcp_servers.%s.headers", name)
	}
	a, err := accountOf(s, name, entry)
	if err != nil {
		return Login{}, err
	}
	return a.logIn(ctx, person)
}

func accountOf(s *scope.Scope, name string, entry config.MCPServer) (*account, error) {
	if entry.URL == "" {
		return nil, hint.With(fmt.Errorf("%s is a program, and only a server with a url has a login", name), "give it a token under mcp_servers.%s.env", name)
	}
	own, err := server(entry).confine(s.Policy, program{})
	return newAccount(s, name, server(entry), own), err
}

func (a *account) logIn(ctx context.Context, person Person) (Login, error) {
	// Fail on a store that cannot be written before anyone is asked for anything.
	if err := a.file.update(ctx, func(old []byte) ([]byte, error) { return old, nil }); err != nil {
		return Login{}, fmt.Errorf("cannot lock the login: %w", err)
	}
	c, err := a.authorize(ctx, person)
	if err != nil {
		failure := fmt.Errorf("cannot log in to %s: %s", a.name, a.word(err))
		if _, fix := hint.Split(err); fix != "" {
			failure = hint.With(failure, "%s", fix)
		}
		return Login{}, failure
	}
	if err := a.file.update(ctx, func([]byte) ([]byte, error) { return encode(c) }); err != nil {
		return Login{}, fmt.Errorf("cannot save the login: %w", err)
	}
	return c.describe(a.name), nil
}

// authorize runs the SDK's flow: discovery, registration, the person's consent, and the exchange of the code.
func (a *account) authorize(ctx context.Context, person Person) (credentials, error) {
	c := credentials{Format: loginFormat, URL: a.entry.URL, ClientID: a.entry.OAuth.ClientID}
	back, err := listenForRedirect(a.entry.OAuth.RedirectURL)
	if err != nil {
		return c, hint.With(err, "end what listens there, or change %s", a.key("oauth.redirect_url"))
	}
	defer back.Close()

	// The SDK passes over some failures, drops the cause of others, and keeps the metadata to itself.
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	var metadata struct {
		Revocation string `json:"revocation_endpoint"`
	}
	client := a.client(nil, func(body []byte, err error) {
		_ = json.Unmarshal(body, &metadata)
		if err != nil {
			abort(err)
		}
	})
	refusal, err := a.probe(ctx, client)
	if err != nil {
		return c, err
	}
	defer refusal.Body.Close()
	asked, shown := refusal.StatusCode == http.StatusUnauthorized, false

	options := &auth.AuthorizationCodeHandlerConfig{
		Client: client, RedirectURL: back.url.String(), RequestRefreshToken: true, AcceptUnadvertisedIss: true,
		AuthorizationCodeFetcher: func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			page, err := url.Parse(args.URL)
			if err == nil {
				err = a.checkPage(ctx, page)
			}
			if err != nil {
				return nil, err
			}
			c.Resource, shown = lastValue(page, "resource"), true
			return back.await(ctx, page, person)
		},
		NewTokenSource: func(_ context.Context, used *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
			if c.ClientID == "" {
				c.ClientID, c.ClientSecret = used.ClientID, used.ClientSecret
			}
			c.TokenURL, c.AuthStyle, c.Scopes, c.Since = used.Endpoint.TokenURL, used.Endpoint.AuthStyle, used.Scopes, time.Now()
			if granted, _ := token.Extra("scope").(string); granted != "" {
				c.Scopes = strings.Fields(granted)
			}
			slices.Sort(c.Scopes) // the SDK asks for them in any order
			return oauth2.StaticTokenSource(token), c.take(token)
		},
	}
	if err := a.identify(ctx, options); err != nil {
		return c, err
	}
	handler, err := auth.NewAuthorizationCodeHandler(options)
	if err != nil {
		return c, err
	}
	resource, err := a.resource(ctx, client, refusal)
	if err != nil {
		return c, cmp.Or(context.Cause(ctx), err)
	}
	// A server that guards only some of its tools lets the probe in, and still publishes metadata.
	refusal.StatusCode = http.StatusUnauthorized
	err = handler.Authorize(ctx, &http.Request{URL: resource}, refusal)
	switch _, hinted := errors.AsType[*hint.Error](err); {
	case ctx.Err() != nil:
		return c, context.Cause(ctx)
	case err != nil && !shown && !asked && !hinted:
		return c, hint.With(fmt.Errorf("it asks for no login, and offers none (%s)", a.word(err)), "see whether mitten tools lists its tools, and check %s", a.key("url"))
	case err != nil && !shown && !hinted && strings.Contains(err.Error(), "regist") && c.ClientID == "":
		return c, hint.With(errors.New(a.word(err)), "register a client with the service, and give its id under %s", a.key("oauth.client_id"))
	case err != nil:
		return c, err
	}
	// A refresh token goes back only to the host that gave it.
	issuer, _ := url.Parse(c.TokenURL) // it has answered
	if revocation, err := url.Parse(metadata.Revocation); err == nil && sameOrigin(revocation, issuer) {
		c.RevocationURL = metadata.Revocation
	}
	return c, nil
}

// probe draws the server's challenge with a request that starts no session.
func (a *account) probe(ctx context.Context, client *http.Client) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.entry.URL, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	return client.Do(req)
}

// identify sets which client Mitten is, and what it asks for.
func (a *account) identify(ctx context.Context, options *auth.AuthorizationCodeHandlerConfig) error {
	given := a.entry.OAuth
	if given.Scopes != nil {
		options.ScopeFilter = func([]string) []string { return append([]string{}, given.Scopes...) }
	}
	if given.ClientID == "" {
		options.DynamicClientRegistrationConfig = &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			ClientName: "Mitten", RedirectURIs: []string{options.RedirectURL}, TokenEndpointAuthMethod: "none",
			GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		}}
		return nil
	}
	options.PreregisteredClient = &oauthex.ClientCredentials{ClientID: given.ClientID}
	secret, err := a.secretOf(ctx, credentials{ClientID: given.ClientID})
	if secret != "" {
		options.PreregisteredClient.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: secret}
	}
	return err
}

// resource returns the name that tokens are asked for. The SDK takes only metadata with exactly that name, and servers
// call themselves by their URL or their origin. The query may hold a key, so it is left out unless the server publishes it.
func (a *account) resource(ctx context.Context, client *http.Client, refusal *http.Response) (*url.URL, error) {
	spell := func(path, query string) *url.URL {
		return &url.URL{Scheme: a.origin.Scheme, Host: a.origin.Host, Path: path, RawPath: a.origin.RawPath, RawQuery: query}
	}
	names := []*url.URL{spell(a.origin.Path, ""), spell("", ""), spell("/", ""), spell(a.origin.Path, a.origin.RawQuery)}
	at := challenge(refusal)["resource_metadata"]
	if at == "" {
		return names[0], nil
	}
	var first error
	for _, name := range names {
		_, err := oauthex.GetProtectedResourceMetadata(ctx, at, name.String(), client)
		if err == nil {
			return name, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, fmt.Errorf("its metadata cannot be used: %w", first)
}

// LogOut deletes a server's login, and reports whether it had one. It then asks the authorization
// server to revoke it, and returns as unrevoked why that did not happen.
func LogOut(ctx context.Context, s *scope.Scope, name string, entry config.MCPServer) (had bool, unrevoked string, err error) {
	a, err := accountOf(s, name, entry)
	if err != nil {
		return false, "", err
	}
	var c credentials
	var unreadable error
	err = a.file.update(ctx, func(old []byte) ([]byte, error) {
		c, unreadable = a.adopt(a.file.decode(old))
		return nil, nil
	})
	switch {
	case err != nil:
		return false, "", fmt.Errorf("cannot delete the login: %w", err)
	case unreadable != nil:
		return true, "its file could not be read", nil
	case c.AccessToken == "":
		return c.Format > 0, "", nil
	}
	if err := a.revoke(ctx, c); err != nil {
		unrevoked = a.word(err)
	}
	return true, unrevoked, nil
}

// revoke follows RFC 7009, by which a refresh token takes its access tokens with it.
func (a *account) revoke(ctx context.Context, c credentials) error {
	if c.RevocationURL == "" {
		return errors.New("the authorization server offers no revocation")
	}
	secret, err := a.secretOf(ctx, c)
	if err != nil {
		return err
	}
	form := url.Values{"token": {cmp.Or(c.RefreshToken, c.AccessToken)}, "client_id": {c.ClientID}}
	if secret != "" && c.AuthStyle == oauth2.AuthStyleInParams {
		form.Set("client_secret", secret)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.RevocationURL, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", formType)
	if secret != "" && !form.Has("client_secret") {
		req.SetBasicAuth(url.QueryEscape(c.ClientID), url.QueryEscape(secret))
	}
	reply, err := a.client(nil, nil).Do(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("the authorization server answered %s", reply.Status)
	}
	return nil
}
