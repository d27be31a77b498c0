package web

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// world is a policy, and the loopback servers that its names are pinned to.
type world struct {
	policy.Policy
	t *testing.T
}

func newWorld(t *testing.T) *world {
	w := &world{policy.ForTools(t.TempDir()), t}
	w.Hosts = map[string]string{}
	return w
}

// host starts a server under a name that the policy does not allow yet.
func (w *world) host(name string, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	w.t.Cleanup(server.Close)
	if name != "localhost" {
		w.Hosts[name] = "127.0.0.1"
	}
	return strings.Replace(server.URL, "127.0.0.1", name, 1)
}

func (w *world) allow(url string) string {
	destination, err := policy.ParseDestination(strings.TrimPrefix(url, "http://"))
	if err != nil {
		w.t.Fatal(err)
	}
	w.Network.Allow = append(w.Network.Allow, destination)
	return url
}

func (w *world) serve(name string, handler http.HandlerFunc) string {
	return w.allow(w.host(name, handler))
}

// session starts a session under the policy as it is now.
func (w *world) session() *scope.Call {
	s := scope.New(w.Policy, box.Options{State: w.t.TempDir()})
	w.t.Cleanup(func() { _ = s.Close() })
	return &scope.Call{Scope: s}
}

func (w *world) fetch(in fetchInput) *fetchOutput {
	w.t.Helper()
	out, err := fetch(w.t.Context(), w.session(), in)
	if err != nil {
		w.t.Fatalf("%s: %v", in.URL, err)
	}
	return out
}

func (w *world) endpoint(url string) endpoint {
	w.t.Helper()
	e, faults := readEndpoint("web.test_url", url, nil)
	if faults != nil {
		w.t.Fatal(faults)
	}
	return e
}

// wantError returns all that a model would read of err.
func wantError(t *testing.T, err error, code tool.Code, words ...string) string {
	t.Helper()
	coded, ok := errors.AsType[*tool.Error](err)
	if !ok || coded.Code != code || coded.Hint == "" {
		t.Fatalf("got %#v (%[1]v), want the code %s and a hint", err, code)
	}
	text := err.Error() + "; " + coded.Hint
	wantWords(t, text, words...)
	return text
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%.1000q lacks %q", text, word)
		}
	}
}

func wantJSON(t *testing.T, value any, want string) {
	t.Helper()
	if got, _ := json.Marshal(value); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAvailability(t *testing.T) {
	only := func(host string) policy.Network {
		return policy.Network{Allow: []policy.Destination{{Host: host, Port: policy.WebPorts}}}
	}
	full := policy.Network{Full: true}
	for name, c := range map[string]struct {
		network policy.Network
		options Options
		// want holds part of the reason for fetch, search and weather.
		want [3]string
	}{
		"everything":  {full, Options{BraveKey: "k"}, [3]string{}},
		"no network":  {policy.Network{}, Options{BraveKey: "k"}, [3]string{"policy.network", "api.search.brave.com", "--net api.open-meteo.com"}},
		"no key":      {full, Options{}, [3]string{"", "BRAVE_API_KEY", ""}},
		"broken key":  {full, Options{BraveKey: "a\nb"}, [3]string{"", "control character", ""}},
		"one of two":  {only("api.open-meteo.com"), Options{}, [3]string{"", "BRAVE_API_KEY", "geocoding-api.open-meteo.com"}},
		"wildcard":    {only("*.open-meteo.com"), Options{}, [3]string{"", "policy.network", ""}},
		"another URL": {full, Options{BraveKey: "k", SearchURL: "search.test", ForecastURL: "ftp://a.test"}, [3]string{"", "web.search_url", "web.forecast_url"}},
	} {
		for i, got := range Tools(c.options) {
			got.Unavailable = got.Needs(policy.Policy{Network: c.network})
			if (got.Unavailable == "") != (c.want[i] == "") || !strings.Contains(got.Unavailable, c.want[i]) {
				t.Errorf("%s: %s has the reason %q, want %q", name, got.Name, got.Unavailable, c.want[i])
			}
		}
	}
}
