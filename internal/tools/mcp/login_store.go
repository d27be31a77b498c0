package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/store"
)

const (
	loginFormat = 1
	maxToken    = 16 << 10
)

// credentials is one server's login file. Without an access token, the login has lapsed.
type credentials struct {
	Format int `json:"format"`
	// URL is the only one that the access token is sent to.
	URL   string    `json:"url"`
	Since time.Time `json:"since"`

	Resource      string `json:"resource"`
	TokenURL      string `json:"token_url"`
	RevocationURL string `json:"revocation_url,omitempty"`
	ClientID      string `json:"client_id"`
	// ClientSecret is one that registration gave. The config's is never copied here.
	ClientSecret string           `json:"client_secret,omitempty"`
	AuthStyle    oauth2.AuthStyle `json:"auth_style"`
	Scopes       []string         `json:"scopes,omitempty"`

	AccessToken  string    `json:"access_token,omitempty"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	RefreshAt    time.Time `json:"refresh_at,omitzero"`
}

// take adopts the tokens of a reply.
func (c *credentials) take(t *oauth2.Token) error {
	switch {
	case t.Type() != "Bearer":
		return fmt.Errorf("the token is of type %.40q, and Mitten sends only Bearer tokens", t.TokenType)
	case max(len(t.AccessToken), len(t.RefreshToken)) > maxToken || !httpguts.ValidHeaderFieldValue(t.AccessToken):
		return fmt.Errorf("the token is over %d bytes, or holds a character that HTTP forbids", maxToken)
	}
	c.AccessToken, c.RefreshToken, c.RefreshAt = t.AccessToken, t.RefreshToken, time.Time{}
	if !t.Expiry.IsZero() {
		// Early, so that it does not expire on its way to the server.
		c.RefreshAt = t.Expiry.Add(-min(time.Minute, time.Until(t.Expiry)/10))
	}
	return nil
}

func (c credentials) isDue() bool { return !c.RefreshAt.IsZero() && time.Now().After(c.RefreshAt) }

// loginFile is known by the server's name and URL, so another URL never finds it.
type loginFile struct {
	documents store.Documents
	name      store.Document
	url       string
}

func (st Storage) loginOf(name string, s server) loginFile {
	return loginFile{st.documents(), documentOf(store.Logins, name, name, s.URL), s.URL}
}

// read returns credentials with no Format if there is no login.
func (f loginFile) read(ctx context.Context) (credentials, error) {
	data, err := f.documents.ReadDocument(ctx, f.name)
	if err != nil {
		return credentials{}, fmt.Errorf("cannot read its login: %w", err)
	}
	return f.decode(data)
}

func (f loginFile) decode(data []byte) (c credentials, err error) {
	if data == nil {
		return c, nil
	}
	switch err := json.Unmarshal(data, &c); {
	case c.Format > loginFormat:
		return credentials{}, fmt.Errorf("%s has format %d, and this Mitten reads format %d", f.documents.LocateDocument(f.name), c.Format, loginFormat)
	case err != nil || c.Format < 1 || c.URL != f.url:
		return credentials{}, fmt.Errorf("%s is damaged", f.documents.LocateDocument(f.name))
	}
	return c, nil
}

// update keeps other sessions, processes and replicas from changing the login while change runs.
func (f loginFile) update(ctx context.Context, change func(old []byte) ([]byte, error)) error {
	return f.documents.UpdateDocument(ctx, f.name, change)
}

// Login describes a stored login, without its tokens.
type Login struct {
	Server string
	// Issuer is the host that gave the tokens.
	Issuer string
	Scopes []string
	Since  time.Time
	// Fault says why it cannot be used, if so.
	Fault string
}

// Command is the command line that does verb, login or logout, for the server.
func (l Login) Command(verb string) string { return "mitten tools " + verb + " " + quote(l.Server) }

// Terms continues a sentence about the login.
func (l Login) Terms() string {
	if len(l.Scopes) == 0 {
		return "through " + l.Issuer
	}
	return "through " + l.Issuer + ", with the scopes " + display.Line(strings.Join(l.Scopes, " "), 1000)
}

func (c credentials) describe(name string) Login {
	l := Login{Server: name, Scopes: c.Scopes, Since: c.Since}
	if u, err := url.Parse(c.TokenURL); err == nil {
		l.Issuer = u.Host
	}
	if c.AccessToken == "" || c.RefreshToken == "" && c.isDue() {
		l.Fault = lapsed
	}
	return l
}

// Logins lists the logins that the servers would use. It connects to nothing.
func Logins(ctx context.Context, st Storage, servers map[string]config.MCPServer) []Login {
	var logins []Login
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if !servers[name].CanLogIn() {
			continue
		}
		if c, err := st.loginOf(name, server(servers[name])).read(ctx); err != nil {
			logins = append(logins, Login{Server: name, Fault: err.Error()})
		} else if c.Format > 0 {
			logins = append(logins, c.describe(name))
		}
	}
	return logins
}
