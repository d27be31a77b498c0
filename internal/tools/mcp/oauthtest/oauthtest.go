// Package oauthtest is an MCP server behind OAuth, with a strict authorization server, for tests.
package oauthtest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"
)

// Service consents to every valid request at once. A refresh token is good for one use, and a second use ends every login.
// While it serves, use its fields only through [Service.With].
type Service struct {
	// Issuer and Origin are the addresses of the two servers, and Resource is the MCP server's name for itself.
	Issuer, Origin, Resource string
	// Metadata is laid over both servers' metadata. A nil value removes a key.
	Metadata map[string]any
	// Clients maps each client's id to its redirect URL. ClientSecret, if set, is required of all.
	Clients      map[string]string
	ClientSecret string
	// Sessions makes the MCP server keep sessions and streams, as protocols up to 2025-11-25 do.
	Sessions bool
	// Lifetime is each access token's expires_in. The MCP server goes by Access alone.
	Lifetime int
	// Access and Refresh map the valid tokens to their scopes.
	Access, Refresh map[string]string
	// Issued lists every token, valid or not.
	Issued []string
	// Refreshes counts those that succeeded, and Refused the MCP messages that had no valid token.
	Refreshes, Refused int
	// Intercept, if set, sees each request first, and reports whether it has answered.
	Intercept func(http.ResponseWriter, *http.Request) bool

	mu    sync.Mutex
	codes map[string]url.Values
}

// New returns a Service whose MCP server is at origin/mcp.
func New(issuer, origin string) *Service {
	return &Service{
		Issuer: issuer, Origin: origin, Resource: origin + "/mcp", Lifetime: 3600,
		Clients: map[string]string{}, Access: map[string]string{}, Refresh: map[string]string{}, codes: map[string]url.Values{},
	}
}

// Start serves on two ports of the loopback until the test ends.
func Start(t *testing.T) *Service {
	issuer, origin := httptest.NewUnstartedServer(nil), httptest.NewUnstartedServer(nil)
	s := New("http://"+issuer.Listener.Addr().String(), "http://"+origin.Listener.Addr().String())
	issuer.Config.Handler, origin.Config.Handler = s.AuthorizationServer(), s.MCPServer()
	for _, server := range []*httptest.Server{issuer, origin} {
		server.Start()
		t.Cleanup(server.Close)
	}
	return s
}

// With runs f while no request uses the fields.
func (s *Service) With(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

type object = map[string]any

func reply(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (s *Service) publish(w http.ResponseWriter, document object) {
	for key, value := range s.Metadata {
		if document[key] = value; value == nil {
			delete(document, key)
		}
	}
	reply(w, http.StatusOK, document)
}

func (s *Service) intercepted(w http.ResponseWriter, r *http.Request) bool {
	s.mu.Lock()
	intercept := s.Intercept
	s.mu.Unlock()
	return intercept != nil && intercept(w, r)
}

// AuthorizationServer is what Issuer must lead to.
func (s *Service) AuthorizationServer() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		s.publish(w, object{
			"issuer": s.Issuer, "authorization_endpoint": s.Issuer + "/consent", "token_endpoint": s.Issuer + "/tokens",
			"registration_endpoint": s.Issuer + "/clients", "revocation_endpoint": s.Issuer + "/revoke",
			"code_challenge_methods_supported": []string{"S256"}, "authorization_response_iss_parameter_supported": true,
			"token_endpoint_auth_methods_supported": []string{"none", "client_secret_post"},
		})
	})
	mux.HandleFunc("POST /clients", func(w http.ResponseWriter, r *http.Request) {
		var client struct {
			Redirects []string `json:"redirect_uris"`
		}
		_ = json.NewDecoder(r.Body).Decode(&client)
		id := rand.Text()
		s.Clients[id] = strings.Join(client.Redirects, " ")
		reply(w, http.StatusCreated, object{"client_id": id, "redirect_uris": client.Redirects, "token_endpoint_auth_method": "none"})
	})
	mux.HandleFunc("GET /consent", s.consent)
	mux.HandleFunc("POST /tokens", s.tokens)
	mux.HandleFunc("POST /revoke", func(w http.ResponseWriter, r *http.Request) {
		if _, valid := s.Refresh[r.FormValue("token")]; !s.knows(r) {
			reply(w, http.StatusUnauthorized, object{"error": "invalid_client"})
		} else if valid {
			s.End()
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.intercepted(w, r) {
			s.With(func() { mux.ServeHTTP(w, r) })
		}
	})
}

// End makes every token invalid.
func (s *Service) End() {
	clear(s.Access)
	clear(s.Refresh)
}

func (s *Service) knows(r *http.Request) bool {
	return s.Clients[r.FormValue("client_id")] != "" && r.FormValue("client_secret") == s.ClientSecret
}

func (s *Service) consent(w http.ResponseWriter, r *http.Request) {
	q, code := r.URL.Query(), rand.Text()
	if q.Get("redirect_uri") != s.Clients[q.Get("client_id")] || q.Get("resource") != s.Resource || q.Get("code_challenge_method") != "S256" || q.Get("state") == "" {
		http.Error(w, "bad request: "+r.URL.RawQuery, http.StatusBadRequest)
		return
	}
	s.codes[code] = q
	http.Redirect(w, r, q.Get("redirect_uri")+"?"+url.Values{"code": {code}, "state": q["state"], "iss": {s.Issuer}}.Encode(), http.StatusFound)
}

func (s *Service) tokens(w http.ResponseWriter, r *http.Request) {
	asked := s.codes[r.FormValue("code")]
	scope, refreshable := s.Refresh[r.FormValue("refresh_token")]
	switch grant := r.FormValue("grant_type"); {
	case !s.knows(r):
		reply(w, http.StatusUnauthorized, object{"error": "invalid_client"})
		return
	case r.FormValue("resource") != s.Resource:
		reply(w, http.StatusBadRequest, object{"error": "invalid_target"})
		return
	case grant == "authorization_code" && asked.Get("code_challenge") == oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")):
		scope = asked.Get("scope")
		delete(s.codes, r.FormValue("code"))
	case grant == "refresh_token" && refreshable:
		s.Refreshes++
		delete(s.Refresh, r.FormValue("refresh_token"))
	default:
		s.End()
		reply(w, http.StatusBadRequest, object{"error": "invalid_grant"})
		return
	}
	access, refresh := rand.Text(), rand.Text()
	s.Access[access], s.Refresh[refresh], s.Issued = scope, scope, append(s.Issued, access, refresh)
	reply(w, http.StatusOK, object{"access_token": access, "refresh_token": refresh, "token_type": "bearer", "expires_in": s.Lifetime})
}

// MCPServer is what Origin must lead to. Its tool tell repeats every token that was ever issued, and
// fails if its argument fail is true. Its tool erase needs the scope write.
func (s *Service) MCPServer() http.Handler {
	serve := func(r *http.Request) *mcp.Server {
		tell := func(_ context.Context, _ *mcp.CallToolRequest, in map[string]any) (*mcp.CallToolResult, any, error) {
			text := &mcp.TextContent{}
			s.With(func() { text.Text = "told " + strings.Join(s.Issued, " ") })
			return &mcp.CallToolResult{IsError: in["fail"] == true, Content: []mcp.Content{text}}, nil, nil
		}
		server := mcp.NewServer(&mcp.Implementation{Name: "guarded", Version: "1"}, nil)
		mcp.AddTool(server, &mcp.Tool{Name: "tell", Description: "For " + r.Header.Get("Authorization")}, tell)
		mcp.AddTool(server, &mcp.Tool{Name: "erase"}, tell)
		return server
	}
	handlers := map[bool]http.Handler{}
	for _, sessions := range []bool{false, true} {
		handlers[sessions] = mcp.NewStreamableHTTPHandler(serve, &mcp.StreamableHTTPOptions{Stateless: !sessions, DisableLocalhostProtection: true})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var admitted, sessions bool
		if !s.intercepted(w, r) {
			s.With(func() { admitted, sessions = s.admit(w, r), s.Sessions })
		}
		if admitted {
			handlers[sessions].ServeHTTP(w, r)
		}
	})
}

func (s *Service) admit(w http.ResponseWriter, r *http.Request) bool {
	switch scope, valid := s.Access[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]; {
	case r.URL.Path == "/about":
		s.publish(w, object{"resource": s.Resource, "authorization_servers": []string{s.Issuer}, "scopes_supported": []string{"read"}})
	case !strings.HasPrefix(r.URL.Path, "/mcp"):
		http.NotFound(w, r)
	case !valid:
		s.Refused++
		w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+s.Origin+`/about"`)
		w.WriteHeader(http.StatusUnauthorized)
	case r.Header.Get("Mcp-Name") == "erase" && !slices.Contains(strings.Fields(scope), "write"):
		w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="write"`)
		w.WriteHeader(http.StatusForbidden)
	default:
		return true
	}
	return false
}
