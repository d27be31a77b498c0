package server

import (
	"context"
	"crypto/rand"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/tool"
)

// useFor is [Server.use] for a call of a tool. One that reaches no session is recorded here.
func (s *Server) useFor(ctx context.Context, ref, name string) (*userSession, *session.Session, error) {
	one, running, err := s.use(ctx, ref)
	if err != nil {
		s.recordUnreached(ctx, ref, name, err)
	}
	return one, running, err
}

// recordUnreached leaves out the arguments, since only a session knows what to redact in them.
func (s *Server) recordUnreached(ctx context.Context, ref, name string, refusal error) {
	if s.detour(ctx, refusal) != nil { // it may yet reach one
		tripOf(ctx).record = func(refusal error) { s.recordUnreached(context.WithoutCancel(ctx), ref, name, refusal) }
		return
	}
	outcome := tool.Unavailable
	if connect.CodeOf(refusal) == connect.CodeNotFound {
		outcome = tool.NotFound
	}
	r := &audit.Record{
		ID: rand.Text(), User: callerOf(ctx).name, Session: ref, Tool: name, Traceparent: callerOf(ctx).traceparent,
		Decision: "deny", DecidedBy: "mitten", Outcome: string(outcome), Error: refusal.Error(),
	}
	s.traceUnreached(r)
	if err := s.trail.Refuse(ctx, r); err != nil {
		s.Logger.Error("cannot record a call that reached no session", "error", err)
	}
}

// recordClose records who closed a session, and what went wrong if anything did.
func (s *Server) recordClose(ctx context.Context, closed store.Session, by, why string, failure error) {
	r := audit.Record{User: closed.User, Session: closed.ID, Workspace: s.workspaceOf(closed), DecidedBy: by}
	if failure != nil {
		r.Outcome, r.Error = string(tool.Failed), failure.Error()
	}
	if closed.Folder == "" {
		why += ", which deleted its workspace"
	}
	if err := s.trail.SessionClosed(ctx, r, why); err != nil {
		s.Logger.Error("cannot record the end of a session", "session", closed.ID, "error", err)
	}
}

// recordEvent records what the caller did, or failed to do, beside a call.
func (s *Server) recordEvent(ctx context.Context, name string, arguments map[string]string, failure error) error {
	c := callerOf(ctx)
	r := audit.Record{User: c.name, Traceparent: c.traceparent, DecidedBy: c.name}
	if failure != nil {
		r.Outcome, r.Error = string(tool.Failed), failure.Error()
	}
	if connect.CodeOf(failure) == connect.CodePermissionDenied {
		r.Decision, r.DecidedBy, r.Outcome = "deny", "the server", string(tool.Denied)
	}
	err := s.trail.Event(ctx, r, name, arguments)
	if err != nil {
		s.Logger.Error("cannot write an audit record", "tool", name, "error", err)
	}
	return err
}
