// Package e2b answers E2B's API. A sandbox is a session of the server, and all
// that happens in one is a call of that session.
package e2b

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Host is the server. Its errors are of type *connect.Error, and ids are those of sessions.
type Host interface {
	// Verify and VerifyID return a token that still holds.
	Verify(ctx context.Context, secret string) (store.Token, error)
	VerifyID(ctx context.Context, id string) (store.Token, error)
	// AdmitAnonymous counts a request that has no good credential, and answers it if it is one too many.
	AdmitAnonymous(w http.ResponseWriter, r *http.Request) bool
	// Enter counts a request in as one of the token's. The context ends with the token.
	Enter(r *http.Request, t store.Token) (_ context.Context, leave func(), _ error)
	// LimitBody bounds a request's body.
	LimitBody(next http.Handler) http.Handler
	// Record returns any user's session.
	Record(ctx context.Context, id string) (store.Session, error)

	// Divert reports whether a request that ends in err goes on to another replica of a cluster. It must then get no answer here.
	Divert(ctx context.Context, err error) bool
	// Seek returns such an error for as long as a replica has yet to be asked about a request.
	Seek(ctx context.Context) error
	// Signers returns the tokens that may have signed for a session on another replica, or such an error.
	Signers(ctx context.Context, r store.Session) ([]store.Token, error)

	// Change replaces a session's Expires and E2B with what change leaves there, unless that fails.
	Change(ctx context.Context, id string, change func(*store.Session) error) (store.Session, error)
	// StopIf ends a session's processes if its record says so, with no change in between.
	StopIf(ctx context.Context, id string, ought func(store.Session) bool) error
	// Forward passes a request on to a port of a session. A visitor's is one that has not been through Enter.
	Forward(w http.ResponseWriter, r *http.Request, id string, port int, visitor bool) error

	// The rest take a context from Enter, and reach only what its user has.
	api.MittenServiceHandler
	// Create is CreateSession, with [store.Session.E2B].
	Create(ctx context.Context, r *api.CreateSessionRequest, state string) (store.Session, error)
	// Records and Checkpoints list the user's, oldest first.
	Records(ctx context.Context) ([]store.Session, error)
	Checkpoints(ctx context.Context) ([]checkpoint.Checkpoint, error)
	// Limits returns those of a session's sandbox, and DiskUsed the size of what it has written.
	Limits(r store.Session) policy.Limits
	DiskUsed(ctx context.Context, r store.Session) int64
	// Open returns the running session, and the options for the caller's calls.
	Open(ctx context.Context, id string) (*session.Session, session.CallOptions, error)
	// Upload writes a file, within the user's disk quota.
	Upload(ctx context.Context, id, path string, content io.Reader, o session.CallOptions) (tool.Result, error)
}

// Options are the operator's settings.
type Options struct {
	// Domain is the parent of the names api.DOMAIN and PORT-ID.DOMAIN, in lower case.
	Domain string
	// URL is where clients reach the server, or empty if each request says that.
	URL string
	// PublicPorts lets a sandbox's ports be reached with no credential.
	PublicPorts bool
	// Network is the server's policy, Image its default one or empty, and Disk each user's quota.
	Network policy.Network
	Image   string
	Disk    policy.Size
}

// API serves E2B's control API, and each sandbox's own.
type API struct {
	Options
	host Host
	// control needs an API key. envd and interpreter are a sandbox's ports, and their handlers use [sandboxOf].
	control, envd, interpreter *http.ServeMux
	// running holds a *sync.Map for each *session.Session that runs: see [stateOf].
	running sync.Map
}

// New returns an API over host.
func New(host Host, o Options) *API {
	a := &API{Options: o, host: host, control: newMux(), envd: newMux(), interpreter: newMux()}
	a.routeControl(a.control)
	a.envd.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	routeProcess(a.envd)
	routeFiles(a.envd)

	routeInterpreter(a.interpreter)
	a.interpreter.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, "OK") })
	return a
}

func newMux() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fail(w, r, unsupported("%.20s %.100s", r.Method, r.URL.Path))
	})
	return mux
}
