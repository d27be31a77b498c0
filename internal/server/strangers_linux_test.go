package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/relay"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

// nearPeers has one other replica, in this process. It calls replying once a reply has begun.
type nearPeers struct {
	relay.Peers
	owner    *forwarder
	replying func()
	stopped  chan struct{}
}

func (nearPeers) Name() string { return "front" }

func (p nearPeers) Serve(func(http.ResponseWriter, *http.Request, relay.Hop) *relay.Moved) error {
	<-p.stopped
	return nil
}

func (p nearPeers) Shutdown(context.Context) { close(p.stopped) }

func (p nearPeers) Forward(w http.ResponseWriter, r *http.Request, _ string, hop relay.Hop) error {
	sent := httptest.NewRequest(r.Method, r.URL.Path, must(r.GetBody()))
	defer sent.Body.Close()
	sent.Header = r.Header
	must(io.ReadFull(sent.Body, make([]byte, 4)))
	reply := httptest.NewRecorder()
	_ = p.owner.servePeer(reply, sent, hop)
	for name, values := range reply.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(reply.Code)
	p.replying()
	return nil
}

// A link is checked only by the replica that made it, so the first one forwards it for anybody.
func TestAForwardedStrangerHoldsNoConnectionOrBody(t *testing.T) {
	r := start(t, "")
	owner, front := must(New(r.Options)), must(New(r.Options))
	for secret, stranger := range map[string]bool{"wrong": true, r.as("ada", token.Agent).token: false} {
		conn, other := net.Pipe()
		defer other.Close()
		var seen *trip
		front.Peers = nearPeers{
			owner: &forwarder{Server: owner, here: owner.authenticate(token.Roles, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))},
			replying: func() {
				if waits := front.clients.all[conn].lobby == &front.clients.anonymous; waits != stranger {
					t.Errorf("for a stranger: %v, and a flood can close the connection: %v", stranger, waits)
				}
				if !seen.body.Spent() {
					t.Error("the body is kept while the client reads the reply")
				}
			},
		}
		f := &forwarder{Server: front, here: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			seen = tripOf(request.Context())
			front.refuseAnonymous(w, request, front.elsewhere(request.Context(), store.Replica{Name: "owner"}))
		})}
		request := httptest.NewRequestWithContext(front.clients.arrive(t.Context(), conn), http.MethodPost, "/link/key/", strings.NewReader("body"))
		request.Header.Set("Authorization", "Bearer "+secret)
		w := httptest.NewRecorder()
		if f.ServeHTTP(w, request); (w.Code == http.StatusOK) == stranger || strings.Contains(string(must(json.Marshal(w.Header()))), "Mitten-") {
			t.Errorf("for a stranger: %v, the reply is %d %v", stranger, w.Code, w.Header())
		}
	}
}

type countedLookups struct {
	store.Store
	made *int
}

func (c countedLookups) SessionByID(context.Context, string) (store.Session, error) {
	*c.made++
	return store.Session{}, store.ErrNotFound
}

func TestStrangersShareAFewConnectionsToTheDatabase(t *testing.T) {
	s, made := must(New(start(t, "").Options)), 0
	s.Own = countedLookups{s.Own, &made}
	if _, err := (e2bHost{s}).Record(t.Context(), "guess"); connect.CodeOf(err) != connect.CodeNotFound || made != 1 {
		t.Fatalf("after %d queries: %v", made, err)
	}
	for range maxLookups {
		s.anonymous.lookups <- struct{}{}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := (e2bHost{s}).Record(ended, "guess"); !errors.Is(err, context.Canceled) || made != 1 {
		t.Errorf("with no place free, after %d queries: %v", made, err)
	}
}

func TestAYesFromBeforeAMoveApprovesNoOtherCall(t *testing.T) {
	r := start(t, anyCommand+askToDelete, func(s *Server) { s.Peers = nearPeers{stopped: make(chan struct{})} })
	person := r.as("ada", token.Approver)
	person.sh("", "touch draft")
	draft, w, one := exists(defaultWorkspace(person), "draft"), r.wire(person, "", stateful), r.inUse(everyone)[0]
	ask := func() (answer, json.RawMessage) {
		call := w.post(w.calling("fs_delete", deleteDraft))
		return call, json.RawMessage(fieldOf(call.until("elicitation/create"), "id"))
	}
	reply := func(id json.RawMessage, decision string) {
		w.post(object{"jsonrpc": "2.0", "id": id, "result": object{"action": "accept", "content": object{"decision": decision}}}).want(202, "")
	}
	call, old := ask()
	reply(old, "no")
	call.rest()
	for _, decision := range []string{"no", "no", "once"} {
		// The next request finds another endpoint, as it does on another replica.
		one.closeEndpoints()
		one.mu.Lock()
		one.endpoints = nil
		one.mu.Unlock()
		call, id := ask()
		reply(old, "once")
		reply(id, decision)
		if text := call.rest(); draft() != (decision == "no") {
			t.Fatalf("the person said %s, and the call gave %s", decision, text)
		}
		old = id
	}
}

// A watchedReply notes whether its request's body was still open when it began.
type watchedReply struct {
	*httptest.ResponseRecorder
	io.Reader
	closed, held bool
}

func (w *watchedReply) Close() error {
	w.closed = true
	return nil
}

func (w *watchedReply) Write(p []byte) (int, error) {
	w.held = w.held || !w.closed
	return w.ResponseRecorder.Write(p)
}

func TestAStrangersBodyIsDroppedBeforeTheReply(t *testing.T) {
	r := start(t, "")
	for _, peers := range []relay.Peers{nil, nearPeers{}} {
		s := must(New(r.Options))
		s.Peers = peers
		for target, want := range map[string]string{"POST /mcp": "Bearer", "GET /": "<html", "POST /grpc.health.v1.Health/Check": "SERVING"} {
			method, path, _ := strings.Cut(target, " ")
			w := &watchedReply{ResponseRecorder: httptest.NewRecorder(), Reader: strings.NewReader("{}")}
			request := httptest.NewRequest(method, "http://localhost"+path, w)
			request.ProtoMajor = 2
			request.Header.Set("Content-Type", "application/json")
			if s.handler().ServeHTTP(w, request); w.held || !strings.Contains(w.Body.String(), want) {
				t.Errorf("%s: the body is held: %v, and the reply is %.200q", target, w.held, w.Body)
			}
		}
	}
}
