package config

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// OAuth is how mitten tools login presents itself to a remote server. With none of it, Mitten registers a client.
type OAuth struct {
	ClientID string `yaml:"client_id"`
	// ClientSecret is a reference, $secret(NAME).
	ClientSecret string `yaml:"client_secret"`
	// Scopes, unless nil, are asked for in place of those that the server names.
	Scopes []string `yaml:"scopes"`
	// RedirectURL is on the loopback. By default it has a free port.
	RedirectURL string `yaml:"redirect_url"`
}

// SecretName is the secret that ClientSecret refers to, or "".
func (o OAuth) SecretName() string {
	if match := reference().FindStringSubmatch(o.ClientSecret); match != nil && match[0] == o.ClientSecret {
		return match[1]
	}
	return ""
}

// CanLogIn reports whether the server is remote, and has no Authorization header of its own.
func (s MCPServer) CanLogIn() bool {
	for name := range s.Headers {
		if strings.EqualFold(name, "Authorization") {
			return false
		}
	}
	return s.URL != ""
}

// IsLoopback reports whether u names this machine without the help of a resolver.
func IsLoopback(u *url.URL) bool {
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.IsLoopback() || u.Hostname() == "localhost"
}

func (s MCPServer) checkOAuth() error {
	o := s.OAuth
	switch {
	case o.ClientID+o.ClientSecret+o.RedirectURL == "" && o.Scopes == nil:
		return nil
	case !s.CanLogIn():
		return errors.New("oauth goes with url, and takes the place of an Authorization header; remove one of them")
	case o.ClientSecret != "" && (o.ClientID == "" || o.SecretName() == ""):
		return errors.New("write oauth.client_secret as $secret(NAME), with its name from secrets, beside a client_id")
	case slices.ContainsFunc(o.Scopes, func(scope string) bool { return scope == "" || strings.ContainsAny(scope, " \t\r\n") }):
		return errors.New("write oauth.scopes as a list with one scope in each entry, as in [read, write]")
	case o.RedirectURL == "":
		return nil
	}
	if u, err := url.Parse(o.RedirectURL); err == nil && u.Scheme == "http" && IsLoopback(u) {
		if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil && port > 0 {
			return nil
		}
	}
	return errors.New("oauth.redirect_url must be on the loopback and have a port, as in http://127.0.0.1:8765/callback")
}
