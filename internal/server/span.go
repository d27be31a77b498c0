package server

import (
	"strings"
	"time"

	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
)

// A Span is a call that has ended, as far as a trace may show it. It has no
// field for arguments, output or an error's message, which can quote both.
type Span struct {
	// ID is that of the audit record, and ModelID the one that a model gave the call.
	ID, ModelID         string
	Traceparent         string
	User, Session, Tool string
	// Decision and Outcome are as in the audit record.
	Decision, Outcome string
	ExitCode          *int
	Start             time.Time
	Took              time.Duration
}

// unknownTool stands for a name that only the caller knows, and that could therefore be any text.
const unknownTool = "(unknown)"

func (s *Server) traceCall(r store.Session, call session.Outcome, outcome string) {
	if s.Trace == nil {
		return
	}
	span := Span{
		ID: call.Result.ID, Traceparent: call.Traceparent, User: r.User, Session: r.ID, Tool: unknownTool,
		Decision: call.Decision, Outcome: outcome, ExitCode: call.ExitCode, Start: call.Start, Took: call.Took,
	}
	if call.Entry.Name != "" {
		span.Tool = call.Entry.Name
	}
	if token.IsName(call.ModelID) {
		span.ModelID = call.ModelID
	}
	s.Trace(span)
}

// traceUnreached shows the session and the tool only if they look like names, since nothing has looked them up.
func (s *Server) traceUnreached(r *audit.Record) {
	if s.Trace == nil {
		return
	}
	span := Span{ID: r.ID, Traceparent: r.Traceparent, User: r.User, Tool: unknownTool, Decision: r.Decision, Outcome: r.Outcome, Start: time.Now()}
	if token.IsName(r.Session) {
		span.Session = r.Session
	}
	if token.IsName(strings.ReplaceAll(r.Tool, ":", "_")) {
		span.Tool = r.Tool
	}
	s.Trace(span)
}
