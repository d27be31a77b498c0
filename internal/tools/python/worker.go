package python

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/custom"
	"github.com/mitten/mitten/tool"
)

// importTime bounds an import, whatever time the policy gives a call.
var importTime = 30 * time.Second

// A worker is one tool in one session. Calls take turns, since existing code
// need not be safe for threads, and only a whole interpreter can be killed.
type worker struct {
	source
	life        context.Context
	scope       *scope.Scope
	confinement scope.Confinement

	turn       chan struct{} // held by the call that may use what follows
	warm       *interpreter
	definition json.RawMessage
}

// overtime is why a context ended, when that is a limit of the tool's own.
type overtime box.Limit

func (o *overtime) Error() string { return o.Message }

// start imports the tool in a new interpreter.
func (w *worker) start(ctx context.Context) error {
	// Neither a pull nor a guest's boot is part of the import's time.
	sb, err := w.scope.BoxFor(ctx, w.confinement)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, importTime, &overtime{
		Name: "timeout", Message: fmt.Sprintf("its import took over %v", importTime),
		Hint: "move slow work from the top of the module into the function",
	})
	defer cancel()
	dir := cmp.Or(w.Path, "/")
	if !w.confinement.Unaware {
		dir = ""
	}
	in, err := spawn(w.life, sb, w.program, dir)
	if err != nil {
		return tool.Errorf(tool.Unavailable, "cannot start its interpreter: %v", err).WithHint("%s", cmp.Or(
			strings.Join(sb.Notices(), "; "), "check the tool's python key, and that any exec_paths in its own policy holds the interpreter"))
	}
	w.warm = in
	if w.definition, err = w.exchange(ctx, nil, in.setup(w.Use, w.Path), true); err != nil {
		w.retire()
		return err
	}
	in.process.Ready()
	return nil
}

// retire ends the interpreter. The next call starts another.
func (w *worker) retire() {
	if w.warm != nil {
		w.warm.stop()
		w.warm = nil
	}
}

// release gives up the sandbox too.
func (w *worker) release() {
	if in := w.warm; in != nil {
		w.retire()
		_ = in.box.Close()
	}
}

func (w *worker) run(ctx context.Context, call *scope.Call, args json.RawMessage) (any, error) {
	var request bytes.Buffer
	if err := json.Compact(&request, args); err != nil {
		return nil, tool.Errorf(tool.InvalidArguments, "the arguments are not JSON: %v", err)
	}
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if w.warm == nil || !w.warm.ready() {
		w.retire()
		if err := w.start(ctx); err != nil {
			return nil, err
		}
	}
	if limit := w.confinement.Policy.Timeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, &overtime{
			Name: "timeout", Message: fmt.Sprintf("the call timed out after %v", limit), Hint: "allow more time under policy.timeout",
		})
		defer cancel()
	}
	value, err := w.exchange(ctx, call.Trace, request.Bytes(), false)
	if err != nil {
		return nil, err
	}
	return result(bytes.ToValidUTF8(value, []byte("\uFFFD"))), nil
}

// exchange puts a request to the warm interpreter, and words any failure.
func (w *worker) exchange(ctx context.Context, t *trace.Call, request []byte, importing bool) (json.RawMessage, error) {
	in := w.warm
	end := in.process.Call(t)
	r, err := in.ask(ctx, request)
	denials, printed := end(), in.output()
	if err != nil {
		w.retire()
	}
	if err == nil && r.Fault == "" {
		return r.Result, nil
	}

	exit := box.Exit{Code: 1, Denials: union(denials, in.box.DenialsIn(printed+"\n"+display.Tail(r.Traceback, 16<<10)))}
	for i, d := range exit.Denials {
		if d.Kind == "hidden" && strings.HasPrefix(filepath.Base(d.Target), ".env") {
			exit.Denials[i].Hint = ".env files are hidden from a tool; list this one under policy.read_paths"
		}
	}
	limit, late := errors.AsType[*overtime](err)
	switch {
	case err == nil:
		return nil, w.raised(r, exit, printed, importing)
	case late:
		exit.Limit = (*box.Limit)(limit)
	case errors.Is(err, errProtocol):
		return nil, tool.Errorf(tool.Failed, "%s failed: %v", w.Name, err).WithHint("have it return its result, and leave alone descriptors that it did not open")
	case !errors.Is(err, errEnded):
		return nil, err
	case in.exit.Code == 0 && in.exit.Limit == nil:
		return nil, tool.Errorf(tool.Failed, "%s ended its interpreter without a result", w.Name).WithHint("have it return, and not exit")
	default:
		exit.Code, exit.Limit = in.exit.Code, in.exit.Limit
	}
	return nil, custom.Failure(w.Name, exit, printed)
}

// raised words a failure that the host reported.
func (w *worker) raised(r reply, exit box.Exit, printed string, importing bool) error {
	message := strings.ToValidUTF8(r.Message[:min(len(r.Message), 2<<10)], "")
	switch r.Fault {
	case "arguments":
		return tool.Errorf(tool.InvalidArguments, "%s", message)
	case "unusable":
		return tool.Errorf(tool.Unavailable, "%s", message)
	case "size":
		return tool.Errorf(tool.LimitExceeded, "%s ran, but its result is over %d MiB", w.Name, maxReply>>20).WithHint("ask for less")
	}
	// An exception is no exit, so only the code and the hints are taken.
	failure, _ := errors.AsType[*tool.Error](custom.Failure(w.Name, exit, ""))
	failure.Message = w.Name + " raised " + message
	if importing {
		failure.Message = "importing " + w.Use + " raised " + message
	}
	// With no frame of the user's, a traceback only repeats the message.
	if strings.Contains(r.Traceback, `File "`) {
		failure.Message += "\n" + strings.TrimSpace(display.Tail(r.Traceback, 8<<10))
	}
	if printed != "" {
		failure.Message += "\nIt printed:\n" + display.Tail(printed, maxPrinted)
	}
	if r.Fault == "module" && failure.Hint == "" {
		failure.Hint = "set the tool's path to the folder that holds its code, and its python to the environment that has its packages; now it runs " + w.program
	}
	return failure
}

func union(denials, more []box.Denial) []box.Denial {
	for _, d := range more {
		if !slices.ContainsFunc(denials, func(old box.Denial) bool { return old.Target == d.Target }) {
			denials = append(denials, d)
		}
	}
	return denials
}

// A result stays the JSON that Python wrote, so that no number is rounded.
type result json.RawMessage

func (r result) MarshalJSON() ([]byte, error) { return r, nil }

// Render shows a string as its text, which is how a LangChain tool speaks to a model.
func (r result) Render() string {
	var text string
	if json.Unmarshal(r, &text) != nil || text == "" {
		return string(r)
	}
	return text
}
