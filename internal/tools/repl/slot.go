package repl

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

// A slot is one context: a place for an interpreter, which calls take in turn.
type slot struct {
	name, language string
	// cwd is where its interpreters start. Empty means the workspace.
	cwd  string
	turn chan struct{}

	// The rest belongs to the call whose turn it is.
	interpreter *interpreter
	// lost says why the state went, until a call has run without it.
	lost string
	// started says that an interpreter has run in it, and removed that it is no longer the session's.
	started, removed bool
}

func (s *slot) release() { <-s.turn }

// retire ends the interpreter. If it had ended by itself, the session adopts what it left running.
func (s *slot) retire(call *scope.Call) []jobs.Left {
	in := s.interpreter
	s.interpreter = nil
	in.stop()
	left, _ := call.Jobs.Adopt(in.box, in.exit.Left)
	return left
}

// prepare sees to it that an interpreter is ready, and puts in out what has happened since the last call.
func (s *slot) prepare(ctx context.Context, call *scope.Call, l language, out *Output) error {
	box, err := call.Box(ctx)
	if err != nil {
		return err
	}
	if in := s.interpreter; in != nil && !in.ready() {
		if in.box != box {
			<-in.done // a kill of ours would hide the cause
		}
		out.LeftRunning = s.retire(call)
		out.BetweenCalls, s.lost = out.text(in.last[0])+out.text(in.last[1]), "between calls, "+in.cause().Message
		// The news that its sandbox has died may have come only now.
		if box, err = call.Box(ctx); err != nil {
			return err
		}
	}
	if s.interpreter == nil {
		if s.interpreter, err = start(ctx, call, box, l, s.cwd); err != nil {
			return notStarted(ctx, l, err)
		}
		s.started = true
	}
	if s.lost != "" {
		out.note("the earlier state is lost, and this code ran in a new interpreter: %s", s.lost)
	}
	out.StateKept, s.lost = s.lost == "", ""
	return nil
}

func (s *slot) run(ctx context.Context, call *scope.Call, l language, r request, timeout time.Duration) (*Output, error) {
	out := &Output{Images: []Image{}, Displays: []Display{}}
	if err := s.prepare(ctx, call, l, out); err != nil {
		return nil, err
	}
	in, folder := s.interpreter, shell.OutputFolder(call)
	in.stdout.expect(folder, call.Listen)
	in.stderr.expect(folder, call.Listen)

	end := in.process.Call(call.Trace)
	a, interrupted := in.run(ctx, r, timeout)
	out.BetweenCalls += out.text(in.stdout.leave()) + out.text(in.stderr.leave())
	denials := end()
	out.fill(a, folder, call.OutputLimit(2), r)
	out.ExecutionCount = in.count
	ended := a.reply == nil
	if ended {
		out.StateKept, out.LeftRunning = false, append(out.LeftRunning, s.retire(call)...)
		out.note("the interpreter has ended, and its state is lost")
		s.lost = "the last call ended the old one"
	} else {
		_, fresh := call.Jobs.Adopt(in.box, in.process.Left())
		out.LeftRunning = append(out.LeftRunning, fresh...)
	}
	out.Denials = in.denials(denials, out.complaints(), ended)

	const more = "pass a larger timeout_seconds (policy.max_timeout bounds it), or use process:start"
	switch {
	case interrupted && ctx.Err() != nil:
		return out, ctx.Err()
	case interrupted && ended:
		return out, tool.Errorf(tool.Timeout, "the code timed out after %v, and could not be stopped without its interpreter", timeout).WithHint(more)
	case interrupted:
		return out, tool.Errorf(tool.Timeout, "the code was interrupted after %v; its variables are kept", timeout).WithHint(more)
	case ended:
		return out, in.cause()
	}
	return out, nil
}
