package server

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/internal/session"
)

const (
	// maxMCPSessions bounds a user's MCP sessions, and mcpIdle is how long one lasts unused.
	maxMCPSessions = 256
	mcpIdle        = 24 * time.Hour
)

func (s *Server) serveMCP(w http.ResponseWriter, r *http.Request) {
	endpoint, err := s.endpointFor(r)
	if err == nil {
		r.Body = &countedBody{ReadCloser: r.Body}
		err = endpoint.Serve(w, r)
	} else if name, called := mcpserver.CalledTool(r); called {
		s.recordUnreached(r.Context(), cmp.Or(namedSession(r)), name, err)
	}
	if errors.Is(err, mcpserver.ErrClosed) {
		switch {
		case s.draining.Err() != nil:
			err = errDraining
		case s.Peers != nil: // another look tells whether it has moved or was closed
			err = errLeft
		default:
			err = status(connect.CodeNotFound, "the session has just been closed")
		}
	}
	if err != nil {
		s.refuse(w, r, err)
	}
}

// isMCPStream reports whether a request is one that never ends by itself, and that its client opens again.
func isMCPStream(r *http.Request) bool {
	return r.URL.Path == "/mcp" && (r.Method == http.MethodGet || r.Header.Get("Mcp-Method") == "subscriptions/listen")
}

func namedSession(r *http.Request) (inQuery, inHeader string) {
	return r.URL.Query().Get("session"), r.Header.Get("Mitten-Session")
}

// endpointFor keeps agents and approvers on separate endpoints, so that an agent
// cannot answer a question even if it learns the approver's MCP session id.
func (s *Server) endpointFor(r *http.Request) (*mcpserver.Endpoint, error) {
	inQuery, inHeader := namedSession(r)
	if inQuery != "" && inHeader != "" && inQuery != inHeader {
		return nil, status(connect.CodeInvalidArgument, "?session= and the header Mitten-Session differ: give one of them")
	}
	c, ref := callerOf(r.Context()), cmp.Or(inQuery, inHeader)
	one, err := s.own(r.Context(), ref)
	if err != nil {
		return nil, err
	}
	if isMCPStream(r) {
		s.vacate(r.Context(), one)
	}
	if one.stored().Workdir == "" && s.Config.Image != "" { // the model is told where its workspace is, which the image decides
		if _, err := s.open(r.Context(), one); err != nil {
			return nil, err
		}
	}
	one.mu.Lock()
	defer one.mu.Unlock()
	if one.closed {
		return nil, noSession(ref)
	}
	if one.endpoints == nil {
		one.endpoints = map[bool]*mcpserver.Endpoint{}
	}
	if one.endpoints[c.mayApprove()] == nil {
		one.endpoints[c.mayApprove()] = mcpserver.NewEndpoint(s.draining, mcpserver.Terms{
			Open:      func() (*session.Session, error) { return s.open(s.draining, one) },
			Workspace: cmp.Or(one.stored().Workdir, s.workspaceOf(one.record)), Version: s.Version, MayApprove: c.mayApprove(), Clients: &c.mcp, Logger: s.Logger,
			Portable: s.Peers != nil,
		})
	}
	return one.endpoints[c.mayApprove()], nil
}

// listened reports whether an MCP client has a stream open. If the session rested, that client would wake it at once.
func (one *userSession) listened() bool {
	one.mu.Lock()
	defer one.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(one.endpoints)), (*mcpserver.Endpoint).InUse)
}

func (one *userSession) closeEndpoints() {
	one.mu.Lock()
	defer one.mu.Unlock()
	for _, endpoint := range one.endpoints {
		endpoint.Close()
	}
}
