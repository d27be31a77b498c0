package mcpserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/session"
)

const (
	sessionHeader = "Mcp-Session-Id"
	versionHeader = "Mcp-Protocol-Version"
	// exchangeHeader leads from a message back to its HTTP request, of which the SDK passes on only the headers.
	exchangeHeader = "Mitten-Exchange"
)

// ErrClosed is the refusal of an [Endpoint] whose time is over.
var ErrClosed = errors.New("the MCP endpoint is closed")

// Terms say what an [Endpoint] offers, and to whom.
type Terms struct {
	// Open returns the session. Once that has ended, it returns a successor in the same workspace.
	Open               func() (*session.Session, error)
	Workspace, Version string
	// MayApprove says that the callers are people, who can be asked.
	MayApprove bool
	// Clients is shared by all the endpoints of one user.
	Clients *Clients
	// Portable lets an MCP session go on at a later endpoint, as on another replica.
	Portable bool
	Logger   *slog.Logger
}

// An Endpoint serves one session over streamable HTTP, to callers of equal
// standing. No other can reach its MCP sessions, or use its request states.
type Endpoint struct {
	terms               Terms
	server              *server
	stateful, stateless http.Handler
	life                context.Context
	end                 context.CancelFunc
	// exchanges holds the context of each request in progress.
	exchanges sync.Map
	// mark tells its portable ids from those of other endpoints.
	mark  string
	heirs heirs

	// mu orders the start of a request against the end of life.
	mu       sync.Mutex
	requests sync.WaitGroup
}

// NewEndpoint returns an endpoint that lasts until ctx ends or it is closed.
// Then its streams and questions end, while calls in progress may finish.
func NewEndpoint(ctx context.Context, t Terms) *Endpoint {
	e := &Endpoint{terms: t, mark: rand.Text()[:10], server: newServer(t.Workspace, Options{Version: t.Version})}
	e.life, e.end = context.WithCancel(ctx)
	e.server.mayApprove, e.server.reachable = t.MayApprove, e.life
	e.server.sdk.AddReceivingMiddleware(e.bind)
	handler := func(stateless bool) http.Handler {
		// The caller checks the Host header and bounds the body, as for its other routes.
		return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return e.server.sdk },
			&mcp.StreamableHTTPOptions{Stateless: stateless, DisableLocalhostProtection: true, MaxRequestBodyBytes: -1})
	}
	e.stateful, e.stateless = handler(false), handler(true)
	context.AfterFunc(e.life, e.release)
	return e
}

// InUse reports whether a request or a stream is open.
func (e *Endpoint) InUse() bool {
	for range e.exchanges.Range {
		return true
	}
	return false
}

// Close ends the endpoint, and does not wait for its requests.
func (e *Endpoint) Close() { e.end() }

func (e *Endpoint) release() {
	e.mu.Lock()
	e.server.unfollow()
	e.mu.Unlock()
	e.requests.Wait()
	for client := range e.server.sdk.Sessions() {
		_ = client.Close() // nobody is left to tell
	}
}

// Serve answers a request, or returns an error and writes nothing: that of
// reading the body, that of [Terms.Open], or [ErrClosed].
func (e *Endpoint) Serve(w http.ResponseWriter, r *http.Request) error {
	methods, err := readMethods(r)
	if bad, ok := errors.AsType[*jsonrpc.Error](err); ok {
		reject(w, http.StatusBadRequest, bad)
		return nil
	} else if err != nil {
		return err
	} else if e.terms.Portable && r.Header.Get(versionHeader) < firstRetryVersion {
		return e.servePortable(w, r, methods)
	}
	return e.serve(w, r, methods)
}

func (e *Endpoint) serve(w http.ResponseWriter, r *http.Request, methods []string) error {
	// An MCP session keeps the context of its first request, so that gets none of the request's values.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()

	handler := e.stateless
	switch id := r.Header.Get(sessionHeader); {
	case r.Header.Get(versionHeader) >= firstRetryVersion:
	case id != "":
		client, leave := e.terms.Clients.enter(e, id)
		if client == nil {
			reject(w, http.StatusNotFound, invalid("there is no such MCP session: send initialize again"))
			return nil
		}
		defer leave()
		if r.Method == http.MethodDelete {
			client.close()
			w.WriteHeader(http.StatusNoContent)
			return nil
		}
		defer context.AfterFunc(client.life, cancel)()
		handler = e.stateful
	case slices.Equal(methods, []string{"initialize"}):
		handler = e.stateful
	}
	if err := e.enter(slices.ContainsFunc(methods, concernsTools)); err != nil {
		return err
	}
	defer e.requests.Done()
	if r.Method == http.MethodGet {
		defer context.AfterFunc(e.life, cancel)()
	}

	key := rand.Text()
	e.exchanges.Store(key, ctx)
	defer e.exchanges.Delete(key)
	r = r.Clone(ctx)
	r.Header.Set(exchangeHeader, key)
	handler.ServeHTTP(w, r)
	return nil
}

// concernsTools leaves out pings and the like, which must not wake a session that has gone idle.
func concernsTools(method string) bool {
	return slices.Contains([]string{"initialize", "tools/list", "tools/call", "subscriptions/listen"}, method)
}

// enter counts a request in.
func (e *Endpoint) enter(wake bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil {
		return ErrClosed
	}
	if wake {
		running, err := e.terms.Open()
		if err != nil {
			return err
		}
		e.server.follow(running)
	}
	e.requests.Add(1)
	return nil
}

// bind ends a message's work with its HTTP request. No stream can be resumed,
// so the result would reach nobody; and a request also ends when its token does.
func (e *Endpoint) bind(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (result mcp.Result, err error) {
		// This is the SDK's goroutine, where a panic would take every user's server down.
		defer func() {
			if p := recover(); p != nil {
				e.terms.Logger.Error("an MCP request panicked", "method", method, "panic", p, "stack", string(debug.Stack()))
				result, err = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: fmt.Sprintf("%s failed: the server's log has the cause", method)}
			}
		}()
		if !concernsTools(method) {
			return next(ctx, method, request)
		}
		exchange, open := e.exchanges.Load(request.GetExtra().Header.Get(exchangeHeader))
		if !open {
			return nil, context.Canceled
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(exchange.(context.Context), cancel)()
		switch session := request.GetSession().(*mcp.ServerSession); {
		case method == "subscriptions/listen":
			defer context.AfterFunc(e.life, cancel)()
		case method == "initialize" && session.ID() != "":
			if err := e.terms.Clients.add(e, session); err != nil {
				return nil, err
			}
		}
		return next(ctx, method, request)
	}
}
