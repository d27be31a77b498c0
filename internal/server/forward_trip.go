package server

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/mitten/mitten/internal/server/relay"
)

// A trip is one request on its way to the replica that answers it. It is also the
// request's writer, which takes nothing from a handler once that has been diverted.
type trip struct {
	http.ResponseWriter
	request *http.Request
	body    *relay.Body

	hop relay.Hop
	// fromPeer says that another replica has the client's connection, and sent that this one has passed the request on.
	fromPeer, sent bool
	// visits counts the times that each replica was asked, and missed is the last that could not be.
	visits map[string]int
	missed *relay.Unreachable
	// idle is where the connection waits afterwards. It is nil until the request has shown a good token.
	idle *lobby
	// record, if set, puts a call that no replica takes into the audit trail.
	record func(refusal error)

	// moved is set by [divert], unless bound is: then something has happened here, or has been written.
	moved atomic.Pointer[relay.Moved]
	bound atomic.Bool
}

type tripKey struct{}

// tripOf returns nil on one machine.
func tripOf(ctx context.Context) *trip {
	t, _ := ctx.Value(tripKey{}).(*trip)
	return t
}

func newTrip(w http.ResponseWriter, r *http.Request) *trip {
	return &trip{ResponseWriter: w, request: r, body: relay.Keep(w, r, roomFor(r)), visits: map[string]int{}}
}

// serve lets this replica's handler answer. If it returns where to go, nothing has been written.
func (t *trip) serve(here http.Handler) *relay.Moved {
	r := t.request.WithContext(context.WithValue(t.request.Context(), tripKey{}, t))
	if r.ContentLength != 0 {
		r.Body = t.body.Reader()
	}
	clear(t.Header())
	here.ServeHTTP(t, r)
	return t.moved.Swap(nil)
}

// hopOf returns what the replicas that a request has passed say of it.
func hopOf(ctx context.Context) relay.Hop {
	if t := tripOf(ctx); t != nil {
		return t.hop
	}
	return relay.Hop{}
}

// bind keeps a request on this replica, since serving it again would repeat something.
func bind(ctx context.Context) {
	if t := tripOf(ctx); t != nil {
		t.bound.Store(true)
	}
}

// count reports whether a request has yet to be counted against its user's rate, and takes it that it now is.
func count(ctx context.Context) bool {
	t := tripOf(ctx)
	if t == nil {
		return true
	}
	first := !t.hop.Counted
	t.hop.Counted = true
	return first
}

// detour returns where a request must go that ends in err, or nil if err is its answer.
func (s *Server) detour(ctx context.Context, err error) *relay.Moved {
	if err == nil || s.Peers == nil {
		return nil
	}
	t := tripOf(ctx)
	if t == nil || t.bound.Load() {
		return nil
	}
	if e, ok := errors.AsType[*elsewhereError](err); ok {
		return &relay.Moved{To: e.peer.Name, Hop: relay.Hop{Counted: t.hop.Counted, Placed: true, Missed: t.hop.Missed}}
	} else if errors.Is(err, errLeft) { // another look finds where it went
		return &relay.Moved{To: s.Peers.Name(), Hop: t.hop}
	}
	return nil
}

// divert is told of each error that is about to be a request's answer. It reports whether the request goes on instead.
func (s *Server) divert(ctx context.Context, err error) bool {
	to := s.detour(ctx, err)
	if to != nil {
		tripOf(ctx).moved.Store(to)
	}
	return to != nil
}

// answers reports whether what is written goes to the client.
func (t *trip) answers() bool {
	if t.moved.Load() != nil {
		return false
	}
	// To keep an HTTP/1 connection, net/http would first wait for the read that the channel has begun.
	if !t.bound.Swap(true) && t.sent && t.request.ProtoMajor == 1 && !t.body.Ended() {
		t.Header().Set("Connection", "close")
	}
	return true
}

func (t *trip) WriteHeader(code int) {
	if code < http.StatusOK || t.answers() {
		t.ResponseWriter.WriteHeader(code)
	}
}

func (t *trip) Write(p []byte) (int, error) {
	if !t.answers() {
		return len(p), nil
	}
	return t.ResponseWriter.Write(p)
}

func (t *trip) Flush() {
	if t.answers() {
		_ = http.NewResponseController(t.ResponseWriter).Flush() // the next write fails too
	}
}

func (t *trip) Unwrap() http.ResponseWriter { return t.ResponseWriter }
