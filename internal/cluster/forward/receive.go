package forward

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/server/relay"
)

const (
	// envelopeHeader goes with a request, and is read on this port alone. Its name has the format's version.
	envelopeHeader = "Mitten-Envelope-1"
	// movedHeader is the reply of a replica that has done nothing.
	movedHeader = "Mitten-Moved-1"
	// watchPath, with no envelope, is answered only when the connection ends.
	watchPath = "/watch"
)

// An envelope has what a request loses on its way to another replica.
type envelope struct {
	relay.Hop
	Client string `json:"client"`
	// TLS and Unix say how the client is connected.
	TLS  bool `json:"tls,omitempty"`
	Unix bool `json:"unix,omitempty"`
	// Nonce comes back with a [relay.Moved]. A sandbox, which chooses the headers of its ports' replies, never sees it.
	Nonce string `json:"nonce"`
}

type moved struct {
	relay.Moved
	Nonce string `json:"nonce"`
}

// unproven holds the connections that have brought no request yet, oldest first. One too many closes
// the oldest, so that a flood neither uses up the descriptors that sandboxes need nor keeps a replica out.
type unproven struct {
	mu    sync.Mutex
	conns []net.Conn
}

// changed is an [http.Server.ConnState].
func (u *unproven) changed(conn net.Conn, state http.ConnState) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if state != http.StateNew {
		u.conns = slices.DeleteFunc(u.conns, func(c net.Conn) bool { return c == conn })
	} else if u.conns = append(u.conns, conn); len(u.conns) > maxUnproven {
		u.conns[0].(*tls.Conn).NetConn().Close()
		u.conns = slices.Delete(u.conns, 0, 1)
	}
}

// admit trusts the rows as they are now, or as they last were if the database does not answer.
func (c *Channel) admit(key []byte) error {
	_ = c.directory.refresh(context.Background())
	if _, known := c.directory.withKey(key); !known {
		return errStranger
	}
	return nil
}

// senderOf judges each request, since a connection can outlast the row that admitted it.
func (c *Channel) senderOf(r *http.Request) (peer, bool) {
	if from, known := c.directory.withKey(keyOf(r.TLS)); known {
		return from, true
	}
	_ = c.directory.refresh(r.Context()) // it may have come back
	return c.directory.withKey(keyOf(r.TLS))
}

// Serve implements [relay.Peers]. A replica never passes on what it gets here, so no request can go in a circle.
func (c *Channel) Serve(handle func(http.ResponseWriter, *http.Request, relay.Hop) *relay.Moved) error {
	c.web.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var e envelope
		if text := r.Header.Get(envelopeHeader); text == "" && r.URL.Path == watchPath {
			<-r.Context().Done()
		} else if json.Unmarshal([]byte(text), &e) != nil {
			http.Error(w, "the replicas run versions of Mitten that cannot pass requests to each other", http.StatusServiceUnavailable)
		} else if from, known := c.senderOf(r); !known {
			e.sendBack(w, relay.Moved{Hop: e.Hop}) // it then finds for itself that it has no lease
		} else {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer context.AfterFunc(from.life, cancel)()
			if to := handle(w, e.open(ctx, r), e.Hop); to != nil {
				e.sendBack(w, *to)
			}
		}
	})
	return c.web.ServeTLS(c.listener, "", "")
}

// sendBack answers a request with which nothing has been done.
func (e envelope) sendBack(w http.ResponseWriter, to relay.Moved) {
	reply, _ := json.Marshal(moved{to, e.Nonce}) // all its fields encode
	clear(w.Header())
	w.Header().Set(movedHeader, string(reply))
	w.WriteHeader(http.StatusMisdirectedRequest)
}

// open returns the request as the client's own connection would have brought it.
func (e envelope) open(ctx context.Context, r *http.Request) *http.Request {
	if e.Unix {
		ctx = context.WithValue(ctx, http.LocalAddrContextKey, &net.UnixAddr{Net: "unix"})
	}
	r = r.WithContext(ctx)
	r.Header.Del(envelopeHeader)
	r.RemoteAddr, r.TLS = e.Client, nil
	if e.TLS {
		r.TLS = &tls.ConnectionState{HandshakeComplete: true}
	}
	return r
}

// Shutdown implements [relay.Peers].
func (c *Channel) Shutdown(ctx context.Context) {
	if c.web.Shutdown(ctx) != nil {
		c.web.Close()
	}
}
