package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/e2b"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// e2bAPI returns nil unless the server is to answer E2B's API.
func (s *Server) e2bAPI() *e2b.API {
	if !s.Config.Serve.E2B || !s.shared() {
		return nil
	}
	c := s.Config
	return e2b.New(e2bHost{s}, e2b.Options{
		Domain: s.portsDomain(), URL: c.Serve.URL, PublicPorts: c.Serve.E2BPublicPorts,
		Network: c.Policy.Network, Image: c.Image, Disk: policy.Size(s.quotas.Disk),
	})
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

func (h e2bHost) Divert(ctx context.Context, err error) bool { return h.divert(ctx, err) }

// Record moves no session between replicas, since the request has yet to show its credential.
func (h e2bHost) Record(ctx context.Context, id string) (r store.Session, err error) {
	if one := h.inUseAs(id); one != nil && h.held(one) == nil {
		r = one.stored()
	} else {
		r, err = lookUp(ctx, h.Server, func() (store.Session, error) { return h.Own.SessionByID(ctx, id) })
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && expired(r) {
		return store.Session{}, noSession(id)
	}
	return r, h.failure(err)
}

// inUseAs returns the session of that id if it is in use here, or nil.
func (s *Server) inUseAs(id string) *userSession {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[id]
}

func (h e2bHost) Create(ctx context.Context, r *api.CreateSessionRequest, state string) (store.Session, error) {
	one, err := h.createSession(ctx, r, state)
	if err != nil {
		return store.Session{}, err
	}
	return one.stored(), nil
}

// Open lets no call wait for a person, since E2B's programs cannot show a question.
// What can be undone runs unasked, unless the operator has chosen to be asked about commands.
func (h e2bHost) Open(ctx context.Context, id string) (*session.Session, session.CallOptions, error) {
	_, running, err := h.use(ctx, id)
	if err == nil {
		bind(ctx) // one request may make several calls
	}
	o := h.callOptions(ctx, false, nil)
	o.Unattended = h.Config.Shell.Unlisted != "ask"
	return running, o, err
}

func (h e2bHost) Upload(ctx context.Context, id, path string, content io.Reader, o session.CallOptions) (tool.Result, error) {
	return h.upload(ctx, &api.UploadFileRequest{Session: id, Path: path}, o, piecesOf(content))
}

func (h e2bHost) Change(ctx context.Context, id string, change func(*store.Session) error) (store.Session, error) {
	one, err := h.own(ctx, id)
	if err != nil {
		return store.Session{}, err
	}
	one.mu.Lock()
	defer one.mu.Unlock()
	next := one.stored()
	if one.closed || expired(next) {
		return next, noSession(id)
	} else if err := change(&next); err != nil {
		return next, err
	}
	return next, h.update(ctx, one, next)
}

var errPaused = tool.Errorf(tool.Unavailable, "the sandbox was paused")

func (h e2bHost) StopIf(_ context.Context, id string, ought func(store.Session) bool) error {
	one := h.inUseAs(id)
	if one == nil {
		return nil
	}
	one.mu.Lock()
	running := one.running
	stop := running != nil && ought(one.stored())
	if stop {
		one.abort(errPaused) // from here on, a request opens another
	}
	one.mu.Unlock()
	if !stop {
		return nil
	}
	running.Scope().Kill()
	return h.failure(running.Close())
}

func (h e2bHost) Forward(w http.ResponseWriter, r *http.Request, id string, number int, visitor bool) error {
	one, err := h.load(r.Context(), id)
	if errors.Is(err, store.ErrNotFound) {
		return noSession(id)
	} else if err != nil {
		return h.failure(err)
	}
	one.mu.Lock()
	running := one.running
	one.mu.Unlock()
	if running != nil {
		defer running.Hold()()
	}
	p := &port{session: one, number: number, transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			owned := one.owned()
			if owned == nil {
				return nil, errors.New("nothing runs there")
			}
			sb, err := owned.Box(ctx)
			if err != nil {
				return nil, err
			}
			return sb.DialInside(ctx, number)
		},
		DisableCompression: true, DisableKeepAlives: true, MaxResponseHeaderBytes: 256 << 10,
	}}
	if visitor {
		h.visit(w, r, &link{port: p, life: h.draining}, "")
	} else {
		h.forward(h.draining, w, r, p, "")
	}
	return nil
}

func (h e2bHost) Records(ctx context.Context) ([]store.Session, error) {
	records, err := h.Own.Sessions(ctx, callerOf(ctx).name)
	return slices.DeleteFunc(records, expired), h.failure(err)
}

func (h e2bHost) Checkpoints(ctx context.Context) ([]checkpoint.Checkpoint, error) {
	list, err := h.catalog(ctx).List(callerOf(ctx).name)
	return list, h.checkpointFailure(err)
}

// Limits does without [Server.policyOf], whose look at the file system is too slow for a list.
func (h e2bHost) Limits(r store.Session) policy.Limits {
	if p, err := grant.Narrow(h.Config.Policy.Policy, []byte(cmp.Or(r.Policy, "{}"))); err == nil {
		return p.Limits
	}
	return h.Config.Policy.Limits
}

func (h e2bHost) DiskUsed(ctx context.Context, r store.Session) (used int64) {
	for _, dir := range h.foldersOf(r) {
		if root, err := os.OpenRoot(dir); err == nil { // it may not have been made yet
			used += sizeOf(root, 0, int64(h.quotas.Disk))
		}
	}
	if _, upper, err := volume.Peek(h.State, r.ID); err == nil {
		used += callerOf(ctx).sizeOfTree(upper)
	}
	return used
}
