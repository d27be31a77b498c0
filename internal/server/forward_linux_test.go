package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/server/relay"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

func TestEveryRouteIsForwardedOrNeedsNoSession(t *testing.T) {
	// TestAnyReplicaAnswers, in e2e/cluster, uses each of these through another replica.
	forwarded := []string{rpcPath, "/mcp", "GET /files/", "PUT /files/", portPath}
	anywhere := []string{"/grpc.", "GET /metrics", "GET /healthz", "GET /readyz", "GET /{$}", "GET /console/", "POST /sign-"}
	for _, route := range start(t, "").routes() {
		if !slices.ContainsFunc(append(forwarded, anywhere...), func(known string) bool { return strings.HasPrefix(route.pattern, known) }) {
			t.Errorf("test %q through a replica that is not the owner, and list it here", route.pattern)
		}
	}
}

// scriptedPeers gives one answer after another, and notes what each replica was sent.
type scriptedPeers struct {
	relay.Peers
	answers []error
	sent    []string
}

func (*scriptedPeers) Name() string { return "front" }

func (p *scriptedPeers) Forward(_ http.ResponseWriter, r *http.Request, to string, hop relay.Hop) error {
	body := must(io.ReadAll(must(r.GetBody())))
	p.sent = append(p.sent, fmt.Sprintf("%s:%s:%v", to, body, hop.Counted))
	return p.answers[min(len(p.sent), len(p.answers))-1]
}

func TestARequestIsSentAgainOnlyIfItHasNotBegun(t *testing.T) {
	r := start(t, "")
	secret := r.as("ada", token.Agent).token
	down, cut := &relay.Unreachable{Replica: "a", Cause: errors.New("refused")}, &relay.Unreachable{Replica: "a", Sent: true}
	for name, c := range map[string]struct {
		// lookups are what this replica finds, one after another. It does the work itself for "here".
		lookups     []string
		answers     []error
		sent, reply string
	}{
		"answered":      {[]string{"a"}, []error{nil}, "a:body:true", ""},
		"moved":         {[]string{"a"}, []error{&relay.Moved{To: "b", Hop: relay.Hop{Counted: true}}, nil}, "a:body:true b:body:true", ""},
		"moved here":    {[]string{"a", "here"}, []error{&relay.Moved{To: "front"}}, "a:body:true", "did body"},
		"in a circle":   {[]string{"a"}, []error{&relay.Moved{To: "a"}}, "a:body:true" + strings.Repeat(" a:body:false", maxVisits-1), "keeps moving"},
		"sought":        {strings.Fields("a b c d e here"), []error{new(relay.Moved)}, "a:body:true b:body:true c:body:true d:body:true e:body:true", "did body"},
		"down":          {[]string{"a", "a"}, []error{down}, "a:body:true", "did not run"},
		"left and gone": {[]string{"a", "b"}, []error{down, nil}, "a:body:true b:body:true", ""},
		"cut off":       {[]string{"a", "b"}, []error{cut}, "a:body:true", "may have run"},
		"begun here":    {[]string{"begun"}, nil, "", "unavailable"},
	} {
		peers := &scriptedPeers{answers: c.answers}
		s := must(New(r.Options))
		s.Peers = peers
		f := &forwarder{Server: s, here: s.authenticate(token.Roles, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			found, body := c.lookups[0], must(io.ReadAll(request.Body))
			switch c.lookups = c.lookups[1:]; found {
			case "here":
				fmt.Fprintf(w, "did %s", body)
				return
			case "begun":
				bind(request.Context())
			}
			s.refuse(w, request, s.elsewhere(request.Context(), store.Replica{Name: found}))
		}))}
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/files/s/a", strings.NewReader("body"))
		request.Header.Set("Authorization", "Bearer "+secret)
		f.ServeHTTP(w, request)
		if sent := strings.Join(peers.sent, " "); sent != c.sent || !strings.Contains(w.Body.String(), c.reply) || c.reply == "" && w.Body.Len() > 0 {
			t.Errorf("%s: sent %q and replied %q, want %q and %q", name, sent, w.Body, c.sent, c.reply)
		}
	}
}

func TestAForwardedRequestCountsOnceAgainstTheRate(t *testing.T) {
	r := start(t, "serve: {quotas: {requests_per_second: 1}}")
	secret, s := r.as("ada", token.Agent).token, must(New(r.Options))
	f := &forwarder{Server: s, here: s.authenticate(token.Roles, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))}
	for _, counted := range []bool{true, false} {
		refused := false
		for range 200 {
			w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
			request.Header.Set("Authorization", "Bearer "+secret)
			_ = f.servePeer(w, request, relay.Hop{Counted: counted})
			refused = refused || w.Code == http.StatusTooManyRequests
		}
		if refused == counted {
			t.Errorf("with counted %v, refused is %v", counted, refused)
		}
	}
}

func TestAnMCPStreamKeepsItsSessionFromResting(t *testing.T) {
	r := start(t, "")
	client := r.connectMCP(r.as("ada", token.Agent), "", stateful, nil)
	one := r.inUse(everyone)[0]
	eventually(t, "the stream counts as work", one.working)
	succeed(t, client.Close())
	eventually(t, "the session is idle", func() bool { return !one.working() })
}
