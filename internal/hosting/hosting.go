// Package hosting carries what a server for many users adds to a session. It
// travels in the context of Runtime.Open, and so stays out of the public API.
package hosting

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// Terms are the server's part in one session. The zero Terms change nothing.
type Terms struct {
	// ID replaces the session's random id.
	ID string
	// Resumed says that the session has run before, and has lost its processes.
	Resumed bool
	// Life, when set, ends the session's calls with its cause. The server still closes the session.
	Life context.Context
	// Apart keeps its home folders from every other session.
	Apart bool
	// Opened is given what the session owns, and its tools, without making them load.
	Opened func(*scope.Scope, *tool.Registry)
	// Admit may refuse a valid call. Otherwise it returns what to call when that has ended.
	Admit func(tool.Entry) (release func(), err error)
	// MaxCalls is how many calls Admit lets run at once.
	MaxCalls int
	// Observe sees every result. The entry is empty for an unknown tool.
	Observe func(context.Context, tool.Entry, tool.Result, time.Duration)
}

type key struct{}

// With returns a context in which sessions open on these terms.
func With(ctx context.Context, t Terms) context.Context { return context.WithValue(ctx, key{}, t) }

// From returns what [With] put in ctx.
func From(ctx context.Context) Terms {
	t, _ := ctx.Value(key{}).(Terms)
	return t
}
