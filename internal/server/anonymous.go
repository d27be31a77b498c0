package server

import (
	"context"
	"fmt"
	"hash/maphash"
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
	// maxLookups bounds the tokens that are looked up at once, since each takes a connection to the database.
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
}

func newAnonymous() *anonymous {
	st := &anonymous{seed: maphash.MakeSeed(), lookups: make(chan struct{}, maxLookups)}
	for i := range st.limiters {
		st.limiters[i] = rate.NewLimiter(anonymousRate, 2*anonymousRate)
	}
	return st
}

// admitAnonymous counts a request, and answers it if it is one too many.
func (s *Server) admitAnonymous(w http.ResponseWriter, r *http.Request, kind int) bool {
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
	return s.lookUp(ctx, token.Verify, secret)
}

// verifyID is for a token whose secret has been shown before.
func (s *Server) verifyID(ctx context.Context, id string) (store.Token, error) {
	return s.lookUp(ctx, token.VerifyID, id)
}

func (s *Server) lookUp(ctx context.Context, find func(context.Context, store.Store, string) (store.Token, error), key string) (store.Token, error) {
	select {
	case s.anonymous.lookups <- struct{}{}:
		defer func() { <-s.anonymous.lookups }()
		return find(ctx, s.Own, key)
	case <-time.After(lookupWait):
		return store.Token{}, fmt.Errorf("%w: it has kept other requests waiting for %v", store.ErrUnavailable, lookupWait)
	case <-ctx.Done():
		return store.Token{}, ctx.Err()
	}
}
