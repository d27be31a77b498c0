package custom

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// maxOutput bounds a result when the policy does not, since it is held in memory.
const maxOutput = 64 * policy.MiB

// job is a program to run in a tool's sandbox.
type job struct {
	name   string
	argv   []string
	dir    string
	policy policy.Policy
	trace  *trace.Call
	// spawned, unless nil, is told once the program has started or failed to.
	spawned func()
}

// outcome is how a job ended, and the part of its streams that was kept.
type outcome struct {
	exit   box.Exit
	stdout head
	stderr tail
}

// run ends the program as soon as its output is over the limit.
func (j job) run(ctx context.Context, sb *box.Box, stdin []byte) (*outcome, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	o := &outcome{stdout: head{limit: int(cmp.Or(j.policy.Limits.Output, maxOutput)), stop: stop}}
	process, err := sb.Spawn(running, box.Command{
		Args: j.argv, Dir: j.dir, Timeout: j.policy.Timeout,
		Stdin: bytes.NewReader(stdin), Stdout: &o.stdout, Stderr: &o.stderr, Trace: j.trace,
	})
	if j.spawned != nil {
		j.spawned()
	}
	if err == nil {
		o.exit, err = process.Wait()
	}
	start, notStarted := errors.AsType[*box.StartError](err)
	switch {
	case err == nil:
		return o, nil
	case ctx.Err() != nil:
		return o, ctx.Err()
	case o.stdout.full:
		return o, nil
	case notStarted && start.Denial != nil:
		return o, tool.Errorf(tool.Denied, "%s cannot start: %v", j.name, start).WithHint("%s", grant.OwnHint(owner(j.name), start.Denial.Hint))
	case notStarted:
		return o, tool.Errorf(tool.Unavailable, "%s cannot start: %v", j.name, start).
			WithHint("install %s on PATH; a program in the tool's folder needs ./ before its name, and chmod +x", j.argv[0])
	default:
		return o, tool.Errorf(tool.Unavailable, "%s did not finish: %v", j.name, err).WithHint("the next call starts a new sandbox")
	}
}

// call runs a tool, and takes its stdout for the result.
func (j job) call(ctx context.Context, sb *box.Box, args json.RawMessage) (any, error) {
	// The line end is for tools that read their input as one line.
	var stdin bytes.Buffer
	if err := json.Compact(&stdin, args); err != nil {
		return nil, err
	}
	stdin.WriteByte('\n')
	o, err := j.run(ctx, sb, stdin.Bytes())
	if o.stdout.full {
		err = cmp.Or(err, error(tool.Errorf(tool.LimitExceeded, "%s was stopped: its output is over the limit of %v", j.name, policy.Size(o.stdout.limit)).
			WithHint("ask for less, or raise %s's own policy.limits.output", j.name)))
	}
	err = cmp.Or(err, Failure(j.name, o.exit, string(o.stderr)))

	stdout := bytes.TrimSpace(bytes.TrimPrefix(o.stdout.data, []byte("\ufeff")))
	if !o.stdout.full && json.Valid(stdout) && utf8.Valid(stdout) {
		if err == nil && len(o.exit.Denials) > 0 {
			return annotated{stdout, j.name, o.exit.Denials}, nil
		}
		return json.RawMessage(stdout), err
	}
	if err == nil {
		message := j.name + " did not write one JSON value to stdout"
		if stderr := strings.TrimSpace(strings.ToValidUTF8(string(o.stderr), "")); stderr != "" {
			message += "; its stderr: " + stderr
		}
		err = tool.Errorf(tool.Failed, "%s", message).WithHint(`have it print its result as UTF-8 JSON, such as {"ok": true}, and all else to stderr`)
	}
	if len(stdout) == 0 {
		return nil, err
	}
	return map[string]any{"text": strings.ToValidUTF8(string(stdout), ""), "truncated": o.stdout.full}, err
}

// annotated is the result of a tool that carried on after a refusal. The
// output stays the tool's own, and the text for a model adds what was refused.
type annotated struct {
	output  json.RawMessage
	name    string
	denials []box.Denial
}

func (a annotated) MarshalJSON() ([]byte, error) { return a.output, nil }

func (a annotated) Render() string {
	text := string(a.output)
	for _, denial := range a.denials {
		text += fmt.Sprintf("\n[%s]", explain(a.name, denial))
	}
	return text
}

// head keeps the start of a stream, and calls stop when there is more.
type head struct {
	data  []byte
	limit int
	full  bool
	stop  func()
}

func (h *head) Write(p []byte) (int, error) {
	room := h.limit - len(h.data)
	h.data = append(h.data, p[:min(room, len(p))]...)
	if len(p) > room {
		h.full = true
		h.stop()
	}
	return len(p), nil
}

// tail keeps the end of a stream, where a traceback names its cause. One byte
// more than an error quotes tells that something came before.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-maxStderr-1):]
	return len(p), nil
}
