package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

// recheckEvery is how soon a request in progress notices that its token has ended.
const recheckEvery = 2 * time.Second

// caller is where a request came from. Only conn is known before its token is checked.
type caller struct {
	conn *connection
	*user
	role, tokenID, traceparent string
	// closing says that the request looks a session up only to close it.
	closing bool
}

type callerKey struct{}

func (c caller) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// oversees reports whether the caller may see and stop what a user has.
func (c caller) oversees(user string) bool { return c.role == token.Admin || c.name == user }

// filter is the user whose things the caller's lists hold, or "" for everyone.
func (c caller) filter() string {
	if c.role == token.Admin {
		return ""
	}
	return c.name
}

func (c caller) mayApprove() bool { return c.role == token.Approver || c.role == token.Admin }

func (c caller) allowance() *allowance {
	if c.mayApprove() {
		return &c.people
	}
	return &c.agents
}

var errAgent = status(connect.CodePermissionDenied, "an agent's token cannot do this: use one with the role approver or admin")

// authenticate passes on requests with a good token of one of some roles, within their user's quotas.
func (s *Server) authenticate(roles []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if secret = strings.TrimSpace(secret); !strings.EqualFold(scheme, "Bearer") || secret == "" {
			s.refuseAnonymous(w, r, status(connect.CodeUnauthenticated, "send the header Authorization: Bearer TOKEN; the operator makes one with mitten token create"))
			return
		}
		t, err := s.verify(r.Context(), secret)
		if isBadToken(err) {
			s.refuseAnonymous(w, r, status(connect.CodeUnauthenticated, "%v", err))
			return
		} else if err != nil {
			s.refuse(w, r, s.failure(err))
			return
		}
		ctx, leave, err := s.enter(r, t)
		if err != nil {
			s.refuse(w, r, err)
			return
		}
		defer leave()
		if !slices.Contains(roles, t.Role) {
			s.refuse(w, r, status(connect.CodePermissionDenied, "a token with the role %s cannot do this: use one with the role %s", t.Role, strings.Join(roles, " or ")))
			return
		}
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// enter counts a request in as one of a good token's. The context names the caller, and ends with the token.
func (s *Server) enter(r *http.Request, t store.Token) (_ context.Context, leave func(), _ error) {
	c := caller{conn: callerOf(r.Context()).conn, user: s.user(t.User), role: t.Role, tokenID: t.ID, traceparent: trace.Parent(r.Header.Get("Traceparent"))}
	a := c.allowance()
	done := s.clients.use(r, &a.idle)
	if t := tripOf(r.Context()); t != nil {
		t.idle = &a.idle
	}
	giveBack, err := c.request(a, count(r.Context()))
	if err != nil {
		done()
		return nil, nil, err
	}
	ctx, cancel := s.whileTokenHolds(c.in(r.Context()))
	return ctx, func() {
		cancel()
		giveBack()
		done()
	}, nil
}

func isBadToken(err error) bool {
	return errors.Is(err, token.ErrUnknown) || errors.Is(err, token.ErrRevoked) || errors.Is(err, token.ErrExpired)
}

// whileTokenHolds returns a context that ends when the caller's token does.
func (s *Server) whileTokenHolds(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, end := context.WithCancelCause(ctx)
	timer := time.AfterFunc(recheckEvery, func() {
		for ctx.Err() == nil {
			if _, err := s.verifyID(ctx, callerOf(ctx).tokenID); isBadToken(err) {
				end(err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(recheckEvery):
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		end(nil)
	}
}

// rpcEnd sees how each RPC ends. It diverts one that is for another replica, and
// tells one that its token has ended, where it would only read "canceled".
type rpcEnd struct{ server *Server }

func (t rpcEnd) explain(ctx context.Context, err error) error {
	t.server.divert(ctx, err)
	if cause := context.Cause(ctx); isBadToken(cause) {
		return status(connect.CodeUnauthenticated, "%v", cause)
	}
	return err
}

func (t rpcEnd) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, r connect.AnyRequest) (connect.AnyResponse, error) {
		reply, err := next(ctx, r)
		return reply, t.explain(ctx, err)
	}
}

func (t rpcEnd) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return t.explain(ctx, next(ctx, conn))
	}
}

func (rpcEnd) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

// GetIdentity says whose token this is.
func (s *Server) GetIdentity(ctx context.Context, _ *api.GetIdentityRequest) (*api.GetIdentityResponse, error) {
	c := callerOf(ctx)
	return &api.GetIdentityResponse{
		User: c.name, Role: c.role, ServerVersion: s.Version, TokenCommand: s.tokenCommandFor(c), ServerStarted: timestamppb.New(s.started),
	}, nil
}
