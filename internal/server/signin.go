package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/tool"
)

// SignIn asks an identity provider who a person is. It keeps nothing between its two steps, so
// that any replica can take either. What joins them is a secret, which the browser's tab makes and keeps.
// Its errors are statuses that anyone may read.
type SignIn interface {
	// Begin returns where to send the browser, and the state that it must come back with.
	Begin(ctx context.Context, secret string) (url, state string, err error)
	// Finish redeems the code that it came back with. PERMISSION_DENIED says that the provider answered, and the person may not come in.
	Finish(ctx context.Context, secret, state, code string) (Person, error)
}

// A Person has signed in, or tried to.
type Person struct {
	User, Role string
	// About is what the audit trail keeps of the provider's answer.
	About map[string]string
}

const (
	signInEvent, signOutEvent = "token:sign_in", "token:sign_out"
	// turnedAway is the user in the record of a refused sign-in. No token can have it, so only admins read those records, and they crowd out no others.
	turnedAway = "(nobody)"

	defaultSignInLifetime = 8 * time.Hour
	maxSignInBody         = 16 << 10
	// minSignInSecret is the length of 256 bits in base64.
	minSignInSecret = 43
)

type signInRequest struct{ Secret, State, Code string }

func (s *Server) signInRoutes() []route {
	if s.SignIn == nil {
		return nil
	}
	return []route{
		{"POST /sign-in/begin", s.signInStep(s.beginSignIn), nil},
		{"POST /sign-in/finish", s.signInStep(s.finishSignIn), nil},
		{"POST /sign-out", http.HandlerFunc(s.signOut), []string{token.Approver, token.Admin}},
	}
}

func (s *Server) signInStep(step func(context.Context, signInRequest) (map[string]string, error)) http.Handler {
	return s.limitAnonymous(kindSignIn, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request signInRequest
		if json.NewDecoder(io.LimitReader(r.Body, maxSignInBody)).Decode(&request) != nil || len(request.Secret) < minSignInSecret {
			s.refuse(w, r, status(connect.CodeInvalidArgument, "send at most %d bytes of JSON, with a random secret of at least %d characters", maxSignInBody, minSignInSecret))
			return
		}
		reply, err := step(r.Context(), request)
		if err != nil {
			s.refuse(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // the client has gone
	}))
}

func (s *Server) beginSignIn(ctx context.Context, r signInRequest) (map[string]string, error) {
	url, state, err := s.SignIn.Begin(ctx, r.Secret)
	return map[string]string{"url": url, "state": state}, err
}

// finishSignIn gives out no token that the trail does not show.
func (s *Server) finishSignIn(ctx context.Context, r signInRequest) (map[string]string, error) {
	person, err := s.SignIn.Finish(ctx, r.Secret, r.State, r.Code)
	if refusal, ok := errors.AsType[*connect.Error](err); ok && refusal.Code() == connect.CodePermissionDenied {
		record := audit.Record{User: turnedAway, Decision: "deny", DecidedBy: "serve.oidc", Outcome: string(tool.Denied), Error: refusal.Message()}
		if err := s.trail.Event(ctx, record, signInEvent, person.About); err != nil {
			s.Logger.Error("cannot record a refused sign-in", "error", err)
		}
	}
	if err != nil {
		return nil, err
	}
	secret, made, err := token.SignIn(ctx, s.Own, person.User, person.Role, cmp.Or(s.Config.Serve.OIDC.Lifetime, defaultSignInLifetime))
	if err != nil {
		return nil, s.failure(err)
	}
	about := map[string]string{"id": made.ID, "role": made.Role, "expires": made.Expires.UTC().Format(time.RFC3339)}
	maps.Copy(about, person.About)
	if err := s.trail.Event(ctx, audit.Record{User: person.User, DecidedBy: "serve.oidc"}, signInEvent, about); err != nil {
		return nil, s.failure(errors.Join(err, s.Own.RemoveToken(context.WithoutCancel(ctx), made.ID)))
	}
	return map[string]string{"token": secret}, nil
}

func (s *Server) signOut(w http.ResponseWriter, r *http.Request) {
	ctx, id := r.Context(), callerOf(r.Context()).tokenID
	if !token.IsSignIn(id) {
		s.refuse(w, r, status(connect.CodeFailedPrecondition, "this token did not come from a sign-in: end it with mitten token revoke"))
		return
	}
	err := s.Own.RevokeToken(ctx, id)
	_ = s.recordEvent(ctx, signOutEvent, map[string]string{"id": id}, err) // it logs a failure
	if err != nil {
		s.refuse(w, r, s.failure(err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, "{}\n") // the client has gone
}
