package repl

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

// A slot is one session's place for one language. Calls take it in turn.
type slot struct {
	turn        chan struct{}
	interpreter *interpreter
	// lost says why the state went, until a call has run without it.
	lost string
}

type slotKey string

// takeSlot waits for the call's turn. The caller must release the slot.
func takeSlot(ctx context.Context, call *scope.Call, language string) (*slot, error) {
	fresh := &slot{turn: make(chan struct{}, 1)}
	if call.Jobs.Resumed() {
		fresh.lost = "the session was interrupted, as by its idle timeout or a restart of the server"
	}
	stored, _ := call.Values.LoadOrStore(slotKey(language), fresh)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case stored.(*slot).turn <- struct{}{}:
		return stored.(*slot), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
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
func (s *slot) prepare(ctx context.Context, call *scope.Call, l language, out *output) error {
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
	}
	if s.interpreter == nil {
		if s.interpreter, err = start(ctx, call, box, l); err != nil {
			return notStarted(ctx, l, err)
		}
	}
	if s.lost != "" {
		out.note("the earlier state is lost, and this code ran in a new interpreter: %s", s.lost)
	}
	out.StateKept, s.lost = s.lost == "", ""
	return nil
}

func (s *slot) run(ctx context.Context, call *scope.Call, l language, code string, timeout time.Duration) (*output, error) {
	out := &output{Images: []image{}}
	if err := s.prepare(ctx, call, l, out); err != nil {
		return nil, err
	}
	in, folder := s.interpreter, shell.OutputFolder(call)
	out.BetweenCalls += out.text(in.stdout.begin(folder)) + out.text(in.stderr.begin(folder))

	end := in.process.Call(call.Trace)
	a, interrupted := in.run(ctx, code, timeout)
	denials := end()
	out.fill(a, folder, call.OutputLimit(2))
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
