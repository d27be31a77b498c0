package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/e2b"
	"github.com/mitten/mitten/internal/server/relay"
)

// In a cluster, a request is first served here like any other. If it ends in an error which says that it is for
// another replica, that error is never written: the request goes there whole, and is served from its start again.
// Only the replica that has the client's connection sends it anywhere. Any other answers, or says whom to ask.

const (
	// maxVisits bounds how often one request is offered to the same replica.
	maxVisits = 4
	// inTransit is more than the channel takes of a body that its other end does not read.
	inTransit = 1 << 20
)

var errRestless = status(connect.CodeUnavailable, "the session keeps moving between replicas, and the request did not run: send it again")

// A forwarder is the server's handler in a cluster.
type forwarder struct {
	*Server
	here   http.Handler
	e2b    *e2b.API
	routes routeCache
}

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t := newTrip(w, r)
	defer t.body.Close(f.readTimeout)
	self := f.Peers.Name()
	to := self
	key := f.routeOf(t, false)
	if known, ok := f.routes.get(key); ok {
		to, t.idle = known.replica, known.idle
	}
	missed := map[string]*relay.Unreachable{}
	for t.visits[to] < maxVisits && !t.body.Spent() {
		t.visits[to]++
		var err error
		if to != self {
			err = f.send(t, to)
		} else if moved := t.serve(f.here); moved != nil {
			err = moved
		}
		if err == nil {
			return
		}
		f.routes.drop(key)
		if moved, ok := errors.AsType[*relay.Moved](err); ok {
			if moved.To == "" { // however many replicas there are to ask
				t.visits[self] = 0
			}
			t.hop, to = moved.Hop, cmp.Or(moved.To, self)
			if missed[to] != nil {
				f.giveUp(t, missed[to])
				return
			} else if to != self && t.idle != nil {
				key = cmp.Or(key, f.routeOf(t, true))
				f.routes.put(key, to, t.idle)
			}
			continue
		}
		if r.Context().Err() != nil {
			return
		}
		failed, _ := errors.AsType[*relay.Unreachable](err)
		f.Logger.Warn("cannot forward a request", "to", to, "may_have_run", failed.Sent, "error", failed.Cause)
		if failed.Sent {
			f.giveUp(t, failed)
			return
		}
		// The session may have left that replica, and a new one can stay here or go to a third.
		missed[to], t.hop.Missed = failed, append(t.hop.Missed, to)
		t.missed, t.hop.Placed, t.visits[self], to = failed, true, 0, self
	}
	f.refuseTrip(t, errRestless, true)
}

// servePeer answers a request that another replica has sent.
func (f *forwarder) servePeer(w http.ResponseWriter, r *http.Request, hop relay.Hop) *relay.Moved {
	t := newTrip(w, r)
	defer t.body.Close(f.readTimeout)
	t.hop, t.fromPeer = hop, true
	t.body.Forget() // the other replica keeps it
	return t.serve(f.here)
}

// send passes the body on at any pace, since the replica that reads it sets that.
func (f *forwarder) send(t *trip, to string) error {
	ctx, cancel := context.WithCancel(t.request.Context())
	defer cancel()
	r := t.request.WithContext(ctx)
	r.GetBody, t.sent = t.body.Outgoing, true
	if isMCPStream(r) {
		defer context.AfterFunc(f.draining, cancel)()
	}
	control := http.NewResponseController(t)
	reply := &forwardedReply{pacedWriter: pacedWriter{t, control, 3 * f.readTimeout}, trip: t, clients: &f.clients}
	if t.idle != nil {
		reply.done = f.clients.use(r, t.idle)
	}
	defer reply.close()
	_ = control.SetReadDeadline(time.Time{})
	clear(t.Header())
	return f.Peers.Forward(reply, r, to, t.hop)
}

func (f *forwarder) giveUp(t *trip, why *relay.Unreachable) {
	// A replica that has the request records it itself.
	f.refuseTrip(t, status(connect.CodeUnavailable, "%v", why), !why.Sent)
}

// refuseTrip answers, in its front end's own format, a request that no replica has answered.
func (f *forwarder) refuseTrip(t *trip, err error, record bool) {
	if record && t.record != nil {
		t.record(err)
	}
	w, r := pacedWriter{t, http.NewResponseController(t), 3 * f.readTimeout}, t.request
	clear(w.Header())
	setCommonHeaders(w.Header())
	switch {
	case t.idle == nil && !f.admitAnonymous(w, r, kindRefused):
	case f.e2b != nil && f.e2b.Takes(r):
		e2b.Fail(w, r, err)
	default:
		f.refuse(w, r, err)
	}
}

// roomFor is how much of a body is kept for another replica. Only RPCs and MCP read a large one before they know its session.
func roomFor(r *http.Request) int {
	if r.URL.Path == "/mcp" || strings.HasPrefix(r.URL.Path, rpcPath) {
		return maxMessage + inTransit
	}
	return inTransit
}
