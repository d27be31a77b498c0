package shell

import (
	"context"
	"encoding/json"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// Name is the shell tool's name, for the Like of tools that start commands as it does.
const Name = "system:shell"

// Launch is a command that another tool starts as the shell would.
type Launch struct {
	Command string            `json:"command"`
	Args    []string          `json:"args,omitzero"`
	Cwd     string            `json:"cwd,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
}

func (l Launch) input() input { return input{Command: l.Command, Args: l.Args, Cwd: l.Cwd, Env: l.Env} }

// Inspect asks or denies a Launch exactly when the shell would.
func (o Options) Inspect(ctx context.Context, call *scope.Call, l Launch) (tool.Intent, error) {
	intent, err := o.inspect(ctx, call, l.input())
	if err == nil {
		intent.LikeArguments, err = json.Marshal(l)
	}
	return intent, err
}

// Prepare checks a Launch, and returns the session's sandbox with the command to spawn in it.
func (l Launch) Prepare(ctx context.Context, call *scope.Call) (*box.Box, box.Command, error) {
	sb, c, err := l.input().prepare(ctx, call)
	c.Trace = &trace.Call{Author: call.Trace.Writer()} // its changes are the call's, but not its end
	return sb, c, err
}

func (in input) prepare(ctx context.Context, call *scope.Call) (sb *box.Box, c box.Command, err error) {
	if err := in.validate(call.Policy); err != nil {
		return nil, c, err
	}
	if sb, err = call.Box(ctx); err != nil {
		return nil, c, err
	}
	c = box.Command{Args: append([]string{in.Command}, in.Args...), Dir: in.Cwd, Env: in.environ()}
	if !in.direct() {
		shell, err := findInterpreter(ctx, call)
		if err != nil {
			return nil, c, err
		}
		c.Args = shell.run(in.Command)
	}
	return sb, c, CheckCwd(sb, call.Workdir(), in.Cwd)
}
