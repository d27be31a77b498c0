package session

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/mitten/mitten/internal/stack"
	"github.com/mitten/mitten/tool"
)

// grace is how long a tool has to hand over what it produced once its context
// has ended: a second more than a command has to clean up. A goroutine cannot
// be killed, so after that it is left behind.
const grace = 4 * time.Second

// supervise runs a tool's code so that neither a panic nor a hang outlasts the call.
func supervise[T any](ctx context.Context, c *call, timeout time.Duration, f func(context.Context) (T, error)) (T, error) {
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
		stack.Reserve()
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
