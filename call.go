package mitten

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"runtime/debug"
	"time"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/tool"
)

// call is one call on its way through the steps of [Session.Call].
type call struct {
	session  *Session
	approved bool
	approver Approver
	find     func(context.Context, string) (tool.Entry, error)
	entry    tool.Entry
	args     json.RawMessage
	result   tool.Result
	// unsound says why args, however they parse, are not what the model meant.
	unsound *tool.Error

	state  *state
	record audit.Record
	begun  bool // the record is in the trail
	// release ends what holdRecord began.
	release func()
	trace   trace.Call
}

// Call carries out one tool call. name is in either spelling, and args is a
// JSON object, or empty. Every failure is a result. Ending ctx stops the work.
func (s *Session) Call(ctx context.Context, name string, args json.RawMessage, options ...CallOption) tool.Result {
	c := &call{session: s, result: tool.Result{ID: rand.Text(), Tool: name}, approver: s.approver, find: s.Tool, args: args}
	c.record = audit.Record{ID: c.result.ID, Time: time.Now(), User: s.user, Session: s.id, Workspace: s.Workspace(), Decision: "invalid"}
	c.record.Traceparent = trace.Parent(ctx)
	for _, option := range options {
		option(c)
	}
	ctx, leave, err := s.enter(ctx)
	if err == nil {
		defer leave()
		err = c.steps(ctx, name)
	} else {
		c.refuseClosed()
	}
	// Every call, refused or not, leaves through here.
	if c.result.OK = err == nil; err != nil {
		c.result.Error = coded(err)
	}
	// Redact first: a cut could leave half of a value, which nothing recognises.
	redactResult(&c.result, s.scope.Redactor(), c.entry.OwnOutputLimit)
	if !c.entry.OwnOutputLimit {
		capResult(&c.result, int(s.scope.Policy.Limits.Output))
	}
	c.closeRecord(ctx)
	if s.resumed.CompareAndSwap(true, false) {
		c.result.Notice = resumedNotice
	}
	if s.terms.Observe != nil {
		s.terms.Observe(ctx, c.entry, c.result, time.Since(c.record.Time))
	}
	return c.result
}

// steps is the one path to a tool. Each step may refuse the call.
func (c *call) steps(ctx context.Context, name string) (err error) {
	s := c.session
	if c.state, err = s.runtime.state(); err != nil {
		return unrecorded(err)
	}
	// Nothing runs, and no argument is written down, while a value to redact is unknown.
	if _, err := s.scope.Resolve(ctx); err != nil {
		if c.args = nil; ctx.Err() != nil {
			return c.interruption(ctx)
		}
		return err
	}
	s.redacts.Store(true)

	if c.entry, err = c.find(ctx, name); err == nil {
		c.result.Tool = c.entry.Name
	}
	if c.unsound != nil { // even the name may be cut short
		return c.unsound
	} else if err != nil {
		return err
	}
	if d, denied := s.alwaysDenied(c.entry); denied {
		return c.denyByRule(d)
	}
	if c.entry.Unavailable != "" {
		return tool.Errorf(tool.Unavailable, "%s is unavailable: %s", c.entry.Name, c.entry.Unavailable)
	}

	// From here on the arguments are the call's own, and do not change.
	valid, err := c.entry.Validate(c.args)
	if err != nil {
		return err
	}
	c.args = valid
	if s.terms.Admit != nil {
		c.decided("deny", "the server")
		release, err := s.terms.Admit(c.entry)
		if err != nil {
			return err
		}
		defer release()
	}

	c.decided("deny", "the tool")
	if s.runtime.rules.NeedsPaths(c.entry.Name) || c.entry.Like != "" && s.runtime.rules.NeedsPaths(c.entry.Like) {
		ctx = rules.WithPaths(ctx)
	}
	intent, err := c.inspect(ctx)
	if err != nil {
		return err
	}
	if intent, err = c.applyRules(intent); err != nil {
		return err
	}
	if err := c.checkGuardrails(ctx); err != nil {
		return err
	}
	if err := c.approve(ctx, intent); err != nil {
		return err
	}
	if err := c.openRecord(ctx); err != nil {
		return err
	}
	return c.run(trace.With(ctx, &c.trace))
}

func (c *call) inspect(ctx context.Context) (tool.Intent, error) {
	if c.entry.Inspect == nil {
		return tool.Intent{}, nil
	}
	return guard(ctx, c, c.session.scope.Policy.Timeout, func(ctx context.Context) (tool.Intent, error) {
		return c.entry.Inspect(ctx, bytes.Clone(c.args))
	})
}

func (c *call) run(ctx context.Context) error {
	timeout := c.session.scope.Policy.Timeout
	if c.entry.OwnTimeout {
		timeout = 0
	}
	out, err := guard(ctx, c, timeout, func(ctx context.Context) (output, error) {
		value, err := c.entry.Run(ctx, c.args)
		// Encoding calls the tool's own methods, so it is guarded too.
		return encode(value, err)
	})
	c.result.Output, c.result.Rendered, c.result.Content = out.json, out.text, out.content
	if c.entry.Policy != nil {
		addLeft(&c.result, c.session.scope.AdoptStrays(true))
	}
	return err
}

// grace is how long a tool has to hand over what it produced once its context
// has ended: a second more than a command has to clean up. A goroutine cannot
// be killed, so after that it is left behind.
const grace = 4 * time.Second

// guard runs a tool's code so that neither a panic nor a hang outlasts the call.
func guard[T any](ctx context.Context, c *call, timeout time.Duration, f func(context.Context) (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	var o outcome
	if ctx.Err() != nil {
		return o.value, c.interruption(ctx)
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, overtime(timeout))
		defer cancel()
	}
	done := make(chan outcome, 1)
	go func() {
		o := outcome{err: errExited}
		defer func() {
			if p := recover(); p != nil {
				c.session.scope.Logger.Error("a tool panicked", "tool", c.entry.Name, "panic", p, "stack", string(debug.Stack()))
				o.err = tool.Errorf(tool.Internal, "%s panicked: %v", c.entry.Name, p).
					WithHint("the fault is the tool's, and the log has its stack")
			}
			done <- o
		}()
		value, err := f(ctx)
		if err != nil {
			err = coded(err)
		}
		o = outcome{value, err}
	}()
	select {
	case o = <-done:
	case <-ctx.Done():
		select {
		case o = <-done:
		case <-time.After(grace):
			c.session.scope.Logger.Warn("a tool ignores its context and is still running", "tool", c.entry.Name)
			o.err = ctx.Err()
		}
	}
	// Work that succeeded at the last moment has had its effect: say so.
	if o.err != nil && (ctx.Err() != nil || c.session.life.Err() != nil) {
		o.err = c.interruption(ctx)
	}
	return o.value, o.err
}

var errExited = tool.Errorf(tool.Internal, "the tool ended its goroutine without a result")

// overtime tells the policy's deadline from the caller's.
type overtime time.Duration

func (o overtime) Error() string { return "timed out after " + time.Duration(o).String() }

// interruption says why a call's context ended.
func (c *call) interruption(ctx context.Context) error {
	if limit, ok := errors.AsType[overtime](context.Cause(ctx)); ok {
		return tool.Errorf(tool.Timeout, "%s %v", c.entry.Name, limit).WithHint("allow more time with --timeout, or under policy.timeout")
	}
	switch {
	case c.session.life.Err() != nil:
		return context.Cause(c.session.life)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return tool.Errorf(tool.Timeout, "%s did not finish by the caller's deadline", c.entry.Name)
	}
	return tool.Errorf(tool.Failed, "the call was cancelled")
}
