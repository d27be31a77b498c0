package mcp

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/tools/mcp/oauthtest"
	"github.com/mitten/mitten/policy"
)

// internet has made-up names and addresses. Whatever is dialled, the connection goes to one server on the loopback.
type internet struct {
	*oauthtest.Service
	t       *testing.T
	account *account
	stdin   *io.PipeWriter

	mu sync.Mutex
	// private lists the names that resolve to a private address.
	private []string
	dialled []string
}

const privateAddress = "10.0.0.5"

func newInternet(t *testing.T, address, own string) *internet {
	n := &internet{Service: oauthtest.New("https://auth.example.com", "https://mcp.example.com"), t: t, private: []string{"inner.example.com"}}
	hosts := http.NewServeMux()
	hosts.Handle("mcp.example.com/", n.MCPServer())
	hosts.Handle("/", n.AuthorizationServer())
	everything, dir := httptest.NewTLSServer(hosts), t.TempDir()
	t.Cleanup(everything.Close)
	put(t, dir+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: everything.Certificate().Raw})))

	block, err := grant.ParseOwn(own)
	entry := server{URL: address, Policy: block}
	p, invalid := entry.confine(policy.ForTools(dir), program{})
	if err := errors.Join(err, invalid); err != nil {
		t.Fatal(err)
	}
	n.account = &account{name: "s", entry: entry, file: Storage{State: dir}.loginOf("s", entry), policy: p, secrets: secrets.New(nil, p, nil)}
	n.account.origin, _ = url.Parse(address)
	n.account.gateway = func(_ context.Context, p policy.Policy) (*gateway.Gateway, []gateway.Secret, error) {
		g, err := gateway.New(gateway.Options{
			Network: p.Network, Hosts: p.Hosts,
			Getenv: func(name string) string { return map[string]string{"SSL_CERT_FILE": dir + "/ca.pem"}[name] },
			Resolve: func(_ context.Context, name string) ([]netip.Addr, error) {
				n.mu.Lock()
				defer n.mu.Unlock()
				if slices.Contains(n.private, name) {
					return []netip.Addr{netip.MustParseAddr(privateAddress)}, nil
				}
				return []netip.Addr{netip.MustParseAddr("93.184.216.34")}, nil
			},
			Dial: func(_ context.Context, _, address string) (net.Conn, error) {
				n.mu.Lock()
				defer n.mu.Unlock()
				n.dialled = append(n.dialled, address)
				return net.Dial("tcp", everything.Listener.Addr().String())
			},
		})
		return g, nil, err
	}
	return n
}

// Write is a person, who consents and pastes the answer.
func (n *internet) Write(text []byte) (int, error) {
	for _, word := range strings.Fields(string(text)) {
		if strings.Contains(word, "/consent?") {
			page := httptest.NewRecorder()
			n.AuthorizationServer().ServeHTTP(page, httptest.NewRequest(http.MethodGet, word, nil))
			if page.Code != http.StatusFound {
				panic(page.Body.String())
			}
			go fmt.Fprintln(n.stdin, page.Header().Get("Location"))
		}
	}
	return len(text), nil
}

// logIn returns the error with its hint, or "".
func (n *internet) logIn() string {
	var in io.Reader
	in, n.stdin = io.Pipe()
	defer n.stdin.Close()
	if _, err := n.account.logIn(n.t.Context(), Person{in, n}); err != nil {
		return hint.Text(err)
	}
	return ""
}

func (n *internet) wentInside() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.dialled, func(address string) bool { return !strings.HasPrefix(address, "93.") })
}

func (n *internet) redirect(path, to string) {
	n.Intercept = func(w http.ResponseWriter, r *http.Request) bool {
		moved := r.URL.Path == path && !strings.Contains(to, r.Host)
		if moved {
			http.Redirect(w, r, to+path, http.StatusTemporaryRedirect)
		}
		return moved
	}
}

func TestMetadataCannotLeadToAPrivateAddress(t *testing.T) {
	const inner = "https://inner.example.com"
	for name, lead := range map[string]func(*internet){
		"resource metadata": func(n *internet) {
			n.Origin = inner
			n.redirect("/about", "https://mcp.example.com")
		},
		"issuer":        func(n *internet) { n.Issuer = inner },
		"registration":  func(n *internet) { n.Metadata = object{"registration_endpoint": inner + "/clients"} },
		"authorization": func(n *internet) { n.Metadata = object{"authorization_endpoint": inner + "/consent"} },
		"token":         func(n *internet) { n.Metadata = object{"token_endpoint": inner + "/tokens"} },
		"redirect":      func(n *internet) { n.redirect("/.well-known/oauth-authorization-server", inner) },
	} {
		for own, allowed := range map[string]bool{"{}": false, "network: [10.0.0.0/8]": true, "hosts: {inner.example.com: " + privateAddress + "}": true} {
			t.Run(name+" with "+own, func(t *testing.T) {
				n := newInternet(t, "https://mcp.example.com/mcp", own)
				n.With(func() { lead(n) })
				failure := n.logIn()
				explained := strings.Contains(failure, "private address "+privateAddress) && strings.Contains(failure, "mcp_servers.s.policy.hosts")
				if n.wentInside() != allowed || allowed && failure != "" || !allowed && !explained {
					t.Errorf("dialled %q, and got %q", n.dialled, failure)
				}
			})
		}
	}
}

func TestRefreshAndRevocationAreCheckedAgain(t *testing.T) {
	n := newInternet(t, "https://mcp.example.com/mcp", "{}")
	if failure := n.logIn(); failure != "" {
		t.Fatal(failure)
	}
	c, _ := n.account.file.read(t.Context())
	for _, private := range [][]string{{"auth.example.com"}, nil} {
		n.mu.Lock()
		n.private = private
		n.mu.Unlock()
		fresh, err := n.account.refresh(t.Context(), c, nil)
		for _, err := range []error{err, n.account.revoke(t.Context(), fresh)} {
			if n.wentInside() || (private == nil) != (err == nil) || err != nil && !strings.Contains(err.Error(), "private address") {
				t.Errorf("with %q private, dialled %q and got %v", private, n.dialled, err)
			}
		}
	}
}

func TestLoginRefusesWhatIsUnsafe(t *testing.T) {
	tokens := func(body string) func(*internet) {
		return func(n *internet) {
			n.Intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if r.URL.Path == "/tokens" {
					w.Header().Set("Content-Type", "application/json")
					fmt.Fprint(w, body)
				}
				return r.URL.Path == "/tokens"
			}
		}
	}
	for want, spoil := range map[string]func(*internet){
		"not loopback ones":       func(n *internet) { n.Issuer = "http://localhost:8000" },
		"inner.example.com:8443":  func(n *internet) { n.Issuer = "https://inner.example.com:8443" }, // it is pinned
		"does not use HTTPS":      func(n *internet) { n.Metadata = object{"token_endpoint": "http://auth.example.com/tokens"} },
		"a login needs https":     func(n *internet) { n.redirect("/about", "http://auth.example.com") },
		"to another host":         func(n *internet) { n.redirect("/tokens", "https://other.example.com") },
		"PKCE":                    func(n *internet) { n.Metadata = object{"code_challenge_methods_supported": nil} },
		"over the limit of 1MiB":  func(n *internet) { n.Metadata = object{"filler": strings.Repeat("x", maxOAuthReply)} },
		"only Bearer":             tokens(`{"access_token": "0123456789", "token_type": "DPoP"}`),
		"a character that HTTP f": tokens(`{"access_token": "01234\n56789"}`),
		"answered invalid_scope":  tokens(`{"error": "invalid_scope"}`),
	} {
		t.Run(want, func(t *testing.T) {
			n := newInternet(t, "https://mcp.example.com/mcp", "hosts: {inner.example.com: "+privateAddress+"}")
			n.With(func() { spoil(n) })
			failure := n.logIn()
			if _, err := os.Stat(n.account.file.documents.LocateDocument(n.account.file.name)); !strings.Contains(failure, want) || n.wentInside() || err == nil {
				t.Errorf("dialled %q, got %q, and the file: %v", n.dialled, failure, err)
			}
		})
	}
}

func TestLoginUsesTheServersNameForItself(t *testing.T) {
	for _, name := range []string{"/mcp", "", "/", "/mcp?key=1"} {
		n := newInternet(t, "https://mcp.example.com/mcp?key=1", "{}")
		n.With(func() { n.Resource = n.Origin + name })
		if failure := n.logIn(); failure != "" {
			t.Errorf("%q: %s", name, failure)
		}
	}
	// Or a server could collect a token that is good at another.
	n := newInternet(t, "https://mcp.example.com/mcp", "{}")
	n.With(func() { n.Resource = "https://other.example.com/mcp" })
	if failure := n.logIn(); !strings.Contains(failure, "other.example.com") {
		t.Errorf("got %q", failure)
	}
}
