package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"net/netip"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

const (
	// anonymousRate is how many requests a second one address may make with no good token or link.
	anonymousRate = 100
	// anonymousPause holds back the answer to one beyond that, or its sender would only ask again sooner.
	anonymousPause = 250 * time.Millisecond
	// maxLookups bounds the queries that run at once for requests with no credential yet, since each takes a connection to the database.
	maxLookups = 8
	// lookupWait bounds the wait for a place among those, or a database that hangs would have requests time out in turn.
	lookupWait = 10 * time.Second
)

// The kinds of request are counted apart, so that a flood of bad tokens fails no health check.
const (
	kindRefused = iota
	kindHealth
	kindConsole
	kindSignIn
	numKinds

	perKind = 512
)

// anonymous bounds what can be asked of the server without a credential. A good
// token is never held to it, since behind a proxy all clients have one address.
type anonymous struct {
	// Addresses share a fixed number of limiters, so that no number of them takes more memory.
	seed     maphash.Seed
	limiters [numKinds * perKind]*rate.Limiter
	lookups  chan struct{}
	outage   rate.Sometimes
}

func newAnonymous() *anonymous {
	st := &anonymous{seed: maphash.MakeSeed(), lookups: make(chan struct{}, maxLookups), outage: rate.Sometimes{Interval: time.Second}}
	for i := range st.limiters {
		st.limiters[i] = rate.NewLimiter(anonymousRate, 2*anonymousRate)
	}
	return st
}

// admitAnonymous counts a request, and answers it if it is one too many.
func (s *Server) admitAnonymous(w http.ResponseWriter, r *http.Request, kind int) bool {
	if t := tripOf(r.Context()); t != nil && t.fromPeer {
		w.Header().Set(strangerHeader, "1")
	}
	if kind == kindRefused {
		dropBody(r, 0)
	} else {
		dropBody(r, maxSignInBody+1) // no such route takes more
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // all on a Unix socket are one
	network, _ := from.Addr().Unmap().Prefix(min(from.Addr().Unmap().BitLen(), 64))
	st := s.anonymous
	if st.limiters[kind*perKind+int(maphash.Comparable(st.seed, network)%perKind)].Allow() {
		return true
	}
	select {
	case <-time.After(anonymousPause):
	case <-r.Context().Done():
	}
	s.refuse(w, r, status(connect.CodeResourceExhausted, "this address has made over %d requests a second without a good token", anonymousRate))
	return false
}

// dropBody discards a stranger's body beyond its first bytes. Under HTTP/2 it would lie in memory for as long as they leave the reply unread.
func dropBody(r *http.Request, keep int64) {
	if r.ProtoMajor != 2 || r.ContentLength == 0 {
		return
	}
	source := r.Body
	if t := tripOf(r.Context()); t != nil {
		source = t.request.Body
	}
	head, _ := io.ReadAll(io.LimitReader(r.Body, keep)) // the next read fails too
	source.Close()
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(head), r.Body))
}

func (s *Server) refuseAnonymous(w http.ResponseWriter, r *http.Request, err error) {
	if !s.divert(r.Context(), err) && s.admitAnonymous(w, r, kindRefused) {
		s.refuse(w, r, err)
	}
}

// limitAnonymous wraps a route that needs no token.
func (s *Server) limitAnonymous(kind int, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.admitAnonymous(w, r, kind) {
			next.ServeHTTP(w, r)
		}
	})
}

func (s *Server) verify(ctx context.Context, secret string) (store.Token, error) {
	return lookUp(ctx, s, func() (store.Token, error) { return token.Verify(ctx, s.Own, secret) })
}

// verifyID is for a token whose secret has been shown before.
func (s *Server) verifyID(ctx context.Context, id string) (store.Token, error) {
	return lookUp(ctx, s, func() (store.Token, error) { return token.VerifyID(ctx, s.Own, id) })
}

// lookUp runs a query that anyone can cause.
func lookUp[T any](ctx context.Context, s *Server, find func() (T, error)) (found T, err error) {
	select {
	case s.anonymous.lookups <- struct{}{}:
		defer func() { <-s.anonymous.lookups }()
		if found, err = find(); !errors.Is(err, store.ErrUnavailable) {
			return found, err
		}
	case <-time.After(lookupWait):
		err = fmt.Errorf("it has kept other requests waiting for %v", lookupWait)
	case <-ctx.Done():
		return found, ctx.Err()
	}
	// The cause may name the database's host and user.
	s.anonymous.outage.Do(func() { s.Logger.Error("refusing requests without the database", "error", err) })
	return found, connect.NewError(connect.CodeUnavailable, fmt.Errorf("%w, so nothing has run: try again shortly; the server's log has the cause", store.ErrUnavailable))
}
