package server

import (
	"context"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/e2b"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// e2bAPI returns nil unless the server is to answer E2B's API.
func (s *Server) e2bAPI() *e2b.API {
	if !s.Config.Serve.E2B || !s.shared() {
		return nil
	}
	return e2b.New(e2bHost{s}, e2b.Options{Domain: s.portsDomain()})
}

// e2bHost is the server as an [e2b.Host].
type e2bHost struct{ *Server }

func (h e2bHost) Verify(ctx context.Context, secret string) (store.Token, error) {
	return h.tokenFailure(h.verify(ctx, secret))
}

func (h e2bHost) VerifyID(ctx context.Context, id string) (store.Token, error) {
	return h.tokenFailure(h.verifyID(ctx, id))
}

func (h e2bHost) tokenFailure(t store.Token, err error) (store.Token, error) {
	if isBadToken(err) {
		return t, status(connect.CodeUnauthenticated, "%v", err)
	}
	return t, h.failure(err)
}

func (h e2bHost) AdmitAnonymous(w http.ResponseWriter, r *http.Request) bool {
	return h.admitAnonymous(w, r, kindRefused)
}

// Enter takes every token for an agent's, so that not even an admin's reaches another's sandbox.
func (h e2bHost) Enter(r *http.Request, t store.Token) (context.Context, func(), error) {
	if t.Role == token.Metrics {
		return nil, nil, status(connect.CodePermissionDenied, "a token with the role metrics cannot do this: use one with the role agent")
	}
	t.Role = token.Agent
	return h.enter(r, t)
}

func (h e2bHost) LimitBody(next http.Handler) http.Handler { return h.limitBody(next) }

func (h e2bHost) Record(ctx context.Context, id string) (store.Session, error) {
	one, err := h.load(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && expired(one.stored()) {
		return store.Session{}, noSession(id)
	} else if err != nil {
		return store.Session{}, h.failure(err)
	}
	return one.stored(), nil
}

func (h e2bHost) Create(ctx context.Context, r *api.CreateSessionRequest, state string) (store.Session, error) {
	one, err := h.createSession(ctx, r, state)
	if err != nil {
		return store.Session{}, err
	}
	return one.stored(), nil
}

// Open lets no call wait for a person, since E2B's programs cannot show a question.
func (h e2bHost) Open(ctx context.Context, id string) (*session.Session, session.CallOptions, error) {
	_, running, err := h.use(ctx, id)
	return running, h.callOptions(ctx, false, nil), err
}

func (h e2bHost) Upload(ctx context.Context, id, path string, content io.Reader) (tool.Result, error) {
	return h.upload(ctx, &api.UploadFileRequest{Session: id, Path: path}, piecesOf(content))
}
