// Package repl provides repl:run, repl:list and repl:reset: Python and Node
// interpreters in the session's sandbox, which keep their state between calls.
package repl

import (
	"cmp"
	"context"
	"strings"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const maxCode = 1 << 20

// Tools returns the tools. options is the shell's allowlist.
func Tools(options shell.Options) []tool.Tool {
	t := tool.New("repl:run", "Run code in an interpreter that keeps its variables between calls. "+
		"Returns what it printed, its last expression's value, any exception, figures and display() calls. "+
		"Top-level await works. Python uses the workspace's .venv, if any.", scope.Handler(run))
	t.Like, t.OwnTimeout, t.OwnOutputLimit = shell.Name, true, true
	t.Inspect = tool.Inspector(scope.Handler(func(ctx context.Context, call *scope.Call, in runInput) (tool.Intent, error) {
		l, err := in.check(call.Policy)
		if err != nil {
			return tool.Intent{}, err
		}
		s, err := contextsOf(call).lookup(call, in)
		if err != nil {
			return tool.Intent{}, err
		}
		return options.Inspect(ctx, call, l.launch(in.Code, s.cwd, in.Env))
	}))
	all := tool.New("repl:list", "List the REPL's contexts.", scope.Handler(list))
	all.ReadOnly = true
	return []tool.Tool{t, all, tool.New("repl:reset", "Restart an interpreter, ending all that it started.", scope.Handler(reset))}
}

type runInput struct {
	Language       string            `json:"language" jsonschema:"python or node."`
	Code           string            `json:"code" jsonschema:"At most 1 MiB."`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" jsonschema:"Default: the policy's timeout."`
	Context        string            `json:"context,omitempty" jsonschema:"A name for a separate interpreter."`
	Cwd            string            `json:"cwd,omitempty" jsonschema:"A new context's folder."`
	Env            map[string]string `json:"env,omitempty" jsonschema:"For this call."`
	Rich           bool              `json:"rich,omitempty" jsonschema:"For programs: larger HTML and JSON."`
}

func (in runInput) check(p policy.Policy) (l language, err error) {
	if len(in.Code) > maxCode {
		return l, tool.Errorf(tool.InvalidArguments, "code has %d bytes, and the limit is %d", len(in.Code), maxCode).
			WithHint("write data with fs:write_file, and read it from the code")
	}
	l, err = find(in.Language)
	return l, cmp.Or(shell.CheckTimeout(p, in.TimeoutSeconds, "use process:start"), err)
}

func run(ctx context.Context, call *scope.Call, in runInput) (*Output, error) {
	l, err := in.check(call.Policy)
	if err != nil {
		return nil, err
	}
	all := contextsOf(call)
	s, err := all.take(ctx, func() (*slot, error) { return all.add(call, in) })
	if err != nil {
		return nil, err
	}
	defer s.release()
	r := request{Code: strings.TrimPrefix(in.Code, "\ufeff"), Env: in.Env, Rich: in.Rich, Room: maxRoom}
	if !in.Rich {
		r.Room = min(cmp.Or(call.OutputLimit(2), capture.DefaultLimit), maxRoom)
	}
	out, err := s.run(ctx, call, l, r, shell.Timeout(call.Policy, in.TimeoutSeconds))
	if !s.started { // or a wrong folder would keep the name
		all.remove(s)
	}
	return out, err
}

type resetInput struct {
	Language string `json:"language,omitempty" jsonschema:"python or node."`
	Context  string `json:"context,omitempty"`
	Remove   bool   `json:"remove,omitempty" jsonschema:"Also forget the context."`
}

type wasReset struct {
	Language  string `json:"language"`
	StateKept bool   `json:"state_kept"`
}

func (r wasReset) Render() string { return "the next " + r.Language + " call starts a new interpreter" }

func reset(ctx context.Context, call *scope.Call, in resetInput) (wasReset, error) {
	if _, err := find(in.Language); err != nil && (in.Language != "" || in.Context == "") {
		return wasReset{}, err
	}
	all := contextsOf(call)
	s, err := all.take(ctx, func() (*slot, error) { return all.existing(cmp.Or(in.Context, in.Language), in.Language) })
	if err != nil {
		return wasReset{}, err
	}
	defer s.release()
	if s.interpreter != nil {
		s.retire(call)
	}
	s.lost = ""
	if in.Remove {
		all.remove(s)
	}
	return wasReset{Language: s.language}, nil
}
