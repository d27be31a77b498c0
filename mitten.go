// Package mitten carries out an agent's tool calls, confined by the kernel.
//
// A [Runtime] holds the tools and the policy. A [Session] is one agent's work
// in one workspace: it owns a sandbox, started on first use, and all that runs
// in it.
//
//	rt, err := mitten.New()
//	if err != nil { … }
//	defer rt.Close()
//	session, err := rt.Open(ctx, dir)
//	if err != nil { … }
//	result := session.Call(ctx, "fs:read_file", []byte(`{"path": "go.mod"}`))
package mitten

import (
	"context"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

// Runtime holds the tools and the settings that its sessions share. It is safe
// for concurrent use.
type Runtime struct{ inner *session.Runtime }

// New returns a Runtime with the built-in tools. Without options it uses the
// default policy, and reads no config file.
func New(options ...Option) (*Runtime, error) {
	s := apply(options)
	if s.err != nil {
		return nil, hint.SpellOut(s.err)
	}
	inner, err := session.New(s.Options)
	if err != nil {
		return nil, hint.SpellOut(err)
	}
	return &Runtime{inner}, nil
}

// Tools returns the registry. Open sessions see its changes at once. Whether a
// built-in can work depends on a policy, so only [Session.Tools] says that.
func (rt *Runtime) Tools() *tool.Registry { return rt.inner.Tools() }

// Open starts a session in a workspace, which may be "" if the policy names one. Otherwise, with
// an image or a checkpoint, "" gives it a workspace of its own, which goes when it closes.
// ctx bounds Open alone, which may pull an image: the session lasts until it or the runtime closes.
func (rt *Runtime) Open(ctx context.Context, workspace string, options ...SessionOption) (*Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request := session.Request(apply(options))
	request.Workspace = workspace
	inner, err := rt.inner.OpenFor(ctx, request)
	if err != nil {
		return nil, hint.SpellOut(err)
	}
	return &Session{inner}, nil
}

// Close closes every session.
func (rt *Runtime) Close() error { return rt.inner.Close() }
