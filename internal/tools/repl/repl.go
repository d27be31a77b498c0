// Package repl provides repl:run and repl:reset: a Python and a Node
// interpreter in the session's sandbox, which keep their state between calls.
package repl

import (
	"cmp"
	"context"
	"strings"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const maxCode = 1 << 20

// Tools returns the two tools. options is the shell's allowlist.
func Tools(options shell.Options) []tool.Tool {
	t := tool.New("repl:run", "Run Python or Node code in the sandbox, in an interpreter that keeps its variables between calls. "+
		"Returns what it printed, the value of its last expression, any exception, and matplotlib figures as images. "+
		"Top-level await works. Python uses the workspace's .venv if there is one.", scope.Handler(run))
	t.Like, t.OwnTimeout, t.OwnOutputLimit = shell.Name, true, true
	t.Inspect = tool.Inspector(scope.Handler(func(ctx context.Context, call *scope.Call, in runInput) (tool.Intent, error) {
		l, err := in.check(call.Policy)
		if err != nil {
			return tool.Intent{}, err
		}
		return options.Inspect(ctx, call, l.launch(in.Code))
	}))
	return []tool.Tool{t, tool.New("repl:reset", "End a language's interpreter and all that it started. The next repl:run starts a new one.", scope.Handler(reset))}
}

type runInput struct {
	Language       string  `json:"language" jsonschema:"python or node."`
	Code           string  `json:"code" jsonschema:"The code to run, at most 1 MiB."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"Default: the policy's timeout."`
}

func (in runInput) check(p policy.Policy) (l language, err error) {
	if len(in.Code) > maxCode {
		return l, tool.Errorf(tool.InvalidArguments, "code has %d bytes, and the limit is %d", len(in.Code), maxCode).
			WithHint("write data with fs:write_file, and read it from the code")
	}
	l, err = find(in.Language)
	return l, cmp.Or(shell.CheckTimeout(p, in.TimeoutSeconds, "use process:start"), err)
}

func run(ctx context.Context, call *scope.Call, in runInput) (*output, error) {
	l, err := in.check(call.Policy)
	if err != nil {
		return nil, err
	}
	s, err := takeSlot(ctx, call, in.Language)
	if err != nil {
		return nil, err
	}
	defer s.release()
	return s.run(ctx, call, l, strings.TrimPrefix(in.Code, "\ufeff"), shell.Timeout(call.Policy, in.TimeoutSeconds))
}

type resetInput struct {
	Language string `json:"language" jsonschema:"python or node."`
}

type wasReset struct {
	Language  string `json:"language"`
	StateKept bool   `json:"state_kept"`
}

func (r wasReset) Render() string { return "the next " + r.Language + " call starts a new interpreter" }

func reset(ctx context.Context, call *scope.Call, in resetInput) (wasReset, error) {
	if _, err := find(in.Language); err != nil {
		return wasReset{}, err
	}
	s, err := takeSlot(ctx, call, in.Language)
	if err != nil {
		return wasReset{}, err
	}
	defer s.release()
	if s.interpreter != nil {
		s.retire(call)
	}
	s.lost = ""
	return wasReset{Language: in.Language}, nil
}
