package oidc

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/server/token"
)

// The flow itself is tested in e2e/cluster.

func TestEveryPersonGetsAUserOfTheirOwn(t *testing.T) {
	seen := map[string]bool{}
	for _, issuer := range []string{"https://a.example.com", "https://b.example.com"} {
		for _, subject := range []string{"a", "A", "\x00"} {
			users := map[string]bool{}
			for _, name := range []string{"ada@example.com", "../..", "@", "\u212a\xff\x00", "李", strings.Repeat("a", 1000), userOf(issuer, "a", "ada")} {
				user := userOf(issuer, subject, name)
				if !token.IsName(user) || !isDerived(user) || seen[user] || user != strings.ToLower(user) {
					t.Errorf("%q as %.20q is %q", subject, name, user)
				}
				users[user] = true
			}
			for user := range users {
				seen[user] = true
			}
		}
	}
}

// Sessions and tokens are stored under this name.
func TestAUsersNameNeverChanges(t *testing.T) {
	if got := userOf("https://login.example.com", "248289761001", "Ada@example.com"); got != "ada@example.com_jf4zhswoknkkzbcb" {
		t.Errorf("it is %s", got)
	}
}

func TestAnotherClaimNeedsNoVerifiedAddress(t *testing.T) {
	p, err := New(config.Serve{OIDC: &config.OIDC{UserClaim: "upn", GroupsClaim: "roles", Approvers: config.People{Groups: []string{"staff"}}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if person, err := p.admit("1", map[string]any{"upn": "ada", "roles": "staff"}); err != nil || !strings.HasPrefix(person.User, "ada_") {
		t.Errorf("got %v, %v", person, err)
	}
	for _, roles := range []any{nil, "staffer", map[string]any{"staff": true}, []any{[]any{"staff"}, map[string]any{}}} {
		if person, err := p.admit("1", map[string]any{"upn": "ada", "roles": roles, "groups": "staff"}); err == nil {
			t.Errorf("%v gave %v", roles, person)
		}
	}
}

func TestSettingsThatOnlyAServerChecks(t *testing.T) {
	for want, c := range map[string]config.OIDC{
		"":                   {Accounts: map[string]string{"1": "build_bot"}},
		"cannot name a user": {Accounts: map[string]string{"1": "../bot"}},
		"Mitten derives":     {Accounts: map[string]string{"1": userOf("", "2", "eve")}},
		"empty or not set":   {ClientSecretEnv: "typed_in"},
	} {
		_, err := New(config.Serve{OIDC: &c}, nil)
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "typed_in")) {
			t.Errorf("%v gave %v, want %q", c, err, want)
		}
	}
}

func TestAProviderCannotLeadAstray(t *testing.T) {
	var changes atomic.Pointer[map[string]string]
	var reached atomic.Bool
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch base := "http://" + r.Host; r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/token", http.StatusTemporaryRedirect)
		case "/token":
			reached.Store(true)
		default:
			document := map[string]string{"issuer": base, "authorization_endpoint": base + "/authorize", "token_endpoint": base + "/token"}
			for key, value := range *changes.Load() {
				document[key] = value
			}
			_ = json.NewEncoder(w).Encode(document)
		}
	}))
	defer provider.Close()
	p, err := New(config.Serve{OIDC: &config.OIDC{Issuer: provider.URL}}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		key, value      string
		begins, redeems bool
	}{
		{"padding", "", true, true},
		{"padding", strings.Repeat("x", maxReply), false, false},
		{"issuer", provider.URL + "/other", false, false},
		{"authorization_endpoint", "javascript:alert(1)", false, false},
		{"token_endpoint", provider.URL + "/moved", true, false},
	} {
		changes.Store(&map[string]string{c.key: c.value})
		reached.Store(false)
		_, _, err := p.Begin(t.Context(), "secret")
		_, failure := p.Finish(t.Context(), "secret", derive("secret", "state"), "code")
		if (err == nil) != c.begins || reached.Load() != c.redeems || connect.CodeOf(failure) != connect.CodeUnavailable {
			t.Errorf("%s: %.40s gave %v and %v, and the code was sent: %v", c.key, c.value, err, failure, reached.Load())
		}
	}
}

type countedTransport struct{ requests int }

func (c *countedTransport) RoundTrip(*http.Request) (*http.Response, error) {
	c.requests++
	return &http.Response{Body: http.NoBody}, nil
}

func TestNothingIsSentInTheClear(t *testing.T) {
	for url, want := range map[string]int{"https://login.example.com/token": 1, "http://login.example.com/token": 0} {
		next := new(countedTransport)
		if reply, err := (guarded{next}).RoundTrip(httptest.NewRequest(http.MethodPost, url, nil)); err == nil {
			reply.Body.Close()
		}
		if next.requests != want {
			t.Errorf("%s got %d requests", url, next.requests)
		}
	}
}
