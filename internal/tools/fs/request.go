package fs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const (
	// maxMessage is what one message to PID 1 may hold, less room for its frame.
	maxMessage = 63 << 20
	// maxProse bounds a message, hint or path from PID 1.
	maxProse = 8 << 10
)

// typed adapts a handler of typed arguments.
func typed[In, Out any](handle func(context.Context, *scope.Call, In) (Out, error)) func(context.Context, json.RawMessage) (Out, error) {
	return scope.Handler(func(ctx context.Context, call *scope.Call, args json.RawMessage) (out Out, _ error) {
		var in In
		if err := json.Unmarshal(args, &in); err != nil {
			return out, tool.Errorf(tool.InvalidArguments, "%v", err)
		}
		return handle(ctx, call, in)
	})
}

// run is typed for Run. Unlike with [tool.New], a failed call has no output.
func run[In, Out any](handle func(context.Context, *scope.Call, In) (Out, error)) func(context.Context, json.RawMessage) (any, error) {
	return func(ctx context.Context, args json.RawMessage) (any, error) {
		out, err := typed(handle)(ctx, args)
		if err != nil {
			return nil, err
		}
		return out, nil
	}
}

// integer is a JSON Schema integer, which may be written 3.0.
type integer int64

func (n *integer) UnmarshalJSON(b []byte) error {
	var f float64
	err := json.Unmarshal(b, &f)
	*n = integer(max(min(f, 1<<53), -1<<53))
	return err
}

// outputLimit is how many bytes a result may hold.
func outputLimit(call *scope.Call) int {
	return min(cmp.Or(call.OutputLimit(1), fileops.DefaultLimit), fileops.MaxLimit)
}

// send has the session's sandbox carry out a request.
func send(ctx context.Context, call *scope.Call, r fileops.Request, data []byte) (fileops.Reply, []byte, error) {
	if err := checkRequest(ctx, call, r, data); err != nil {
		return fileops.Reply{}, nil, err
	}
	r.Limit, r.Account = cmp.Or(r.Limit, outputLimit(call)), call.Account
	// Saved output is for paging through, whatever bytes a command printed.
	saved := call.OutputAt()
	r.AsText = saved != "" && strings.HasPrefix(path.Clean(r.Path)+"/", saved+"/")
	if r.Op != fileops.Resolve && r.Op != fileops.Glob {
		r.Expect = cmp.Or(r.Expect, call.Pinned(r.Path))
	}
	r.Path = expandHome(ctx, call, r.Path)
	if !utf8.ValidString(r.Path) {
		r.RawPath = []byte(r.Path)
	}
	request, err := json.Marshal(r)
	if err != nil {
		return fileops.Reply{}, nil, err
	}
	if len(request)+len(data) > maxMessage {
		return fileops.Reply{}, nil, tool.Errorf(tool.LimitExceeded, "one call carries at most %d MiB", maxMessage>>20).
			WithHint("write the file in parts, with append")
	}
	sb, err := call.Box(ctx)
	if err != nil {
		return fileops.Reply{}, nil, err
	}
	encoded, replyData, denials, err := sb.Files(ctx, call.Trace, request, data)
	if ctx.Err() != nil && err != nil {
		return fileops.Reply{}, nil, ctx.Err()
	}
	if err != nil {
		return fileops.Reply{}, nil, tool.Errorf(tool.Unavailable, "%v", err).WithHint("try again; a new sandbox starts if this one has ended")
	}
	reply, err := parseReply(encoded, replyData, r.Limit)
	if err != nil {
		return fileops.Reply{}, nil, err
	}
	if reply.Error != nil {
		if ctx.Err() != nil {
			return fileops.Reply{}, nil, ctx.Err()
		}
		if len(denials) > 0 {
			return fileops.Reply{}, nil, denied(denials[0].Target, denials[0])
		}
		return fileops.Reply{}, nil, refusal(sb.Explain, r, reply.Error)
	}
	// A hidden folder looks like an empty one from inside.
	searched := r.Op == fileops.List || r.Op == fileops.Glob || r.Op == fileops.Grep || r.Op == fileops.Browse
	if searched && len(reply.Entries)+len(reply.Paths)+len(reply.Matches)+len(reply.Nodes) == 0 {
		if d, blocked := sb.Explain(reply.Path, false); blocked && d.Kind == "hidden" {
			return fileops.Reply{}, nil, denied(reply.Path, d)
		}
	}
	return reply, replyData, nil
}

// checkRequest refuses what would write something other than was meant.
func checkRequest(ctx context.Context, call *scope.Call, r fileops.Request, data []byte) error {
	switch {
	case r.Raw && r.Charset != "":
		return tool.Errorf(tool.InvalidArguments, "charset is for text, and base64 carries the exact bytes").WithHint("leave out one of charset and encoding")
	case r.Op == fileops.Replace:
		return call.CheckContent(ctx, []byte(r.New))
	case r.Op == fileops.Patch:
		return call.CheckContent(ctx, []byte(added(r.Patches)))
	case r.Op == fileops.Write:
		return call.CheckContent(ctx, data)
	}
	return nil
}

// parseReply holds a reply to the bounds of its request, as PID 1 is not trusted to.
func parseReply(encoded, data []byte, limit int) (fileops.Reply, error) {
	// JSON spends at most six bytes on one. The least limit that PID 1 applies is within the slack.
	const escaped, slack = 6, 16
	var reply fileops.Reply
	if len(encoded) > escaped*(limit+4*maxProse) || len(data) > limit+slack || json.Unmarshal(encoded, &reply) != nil {
		return fileops.Reply{}, errMalformed
	}
	size := 0
	for _, e := range reply.Entries {
		size += 1 + len(e.Name) + len(e.Link)
	}
	for _, p := range reply.Paths {
		size += 1 + len(p)
	}
	for _, m := range reply.Matches {
		size += 1 + len(m.Path) + len(m.Text)
	}
	for _, f := range reply.Patched {
		size += 1 + len(f.Name) + len(f.Before) + len(f.After)
	}
	// A byte of a name that is not UTF-8 arrives as the three of U+FFFD.
	if size > 3*limit {
		return fileops.Reply{}, errMalformed
	}
	reply.Name, reply.Encoding = display.Clip(reply.Name, maxProse), display.Clip(reply.Encoding, maxProse)
	return reply, nil
}

// refusal turns PID 1's error into a tool's. From inside, a path that the
// policy keeps out is merely missing or read-only, so the policy is asked why.
func refusal(explain func(string, bool) (box.Denial, bool), r fileops.Request, e *fileops.Error) *tool.Error {
	err := &tool.Error{Code: tool.Failed, Message: display.Clip(e.Message, maxProse), Hint: display.Clip(e.Hint, maxProse), Errno: e.Errno}
	switch e.Code {
	case fileops.Invalid, fileops.NotFound, fileops.Denied, fileops.TooLarge:
		err.Code = tool.Code(e.Code)
	}
	if !path.IsAbs(e.Path) {
		return err
	}
	write := r.Op.Changes() || r.NoFollow && !r.Looks || r.Change
	d, blocked := explain(e.Path, write)
	switch {
	case !blocked:
		return err
	case err.Code == tool.Denied && d.Kind != "hidden":
		err.Hint = d.Hint
		return err
	}
	return denied(e.Path, d)
}

func denied(path string, d box.Denial) *tool.Error {
	failure := &tool.Error{Code: tool.Denied, Message: display.Clip(path, maxProse), Hint: d.Hint}
	switch d.Kind {
	case "hidden", protect.Protected:
		failure.Message += " is " + d.Kind
	case protect.Ruled:
		failure.Message += " is under a rule on writes"
	case protect.Unkept:
		failure.Code, failure.Message = tool.LimitExceeded, failure.Message+" was not changed, since that could not have been undone"
	default:
		failure.Message += " is blocked by the policy"
	}
	return failure
}

// onHost returns the host's path for a canonical one, if something outside the sandbox can change that file too.
func onHost(ctx context.Context, call *scope.Call, file string) (string, bool) {
	sb, err := call.Box(ctx)
	if err != nil {
		return "", false
	}
	return sb.OnHost(file)
}

// AccountHome returns the home folder of the call's account, or "" if it has none.
func AccountHome(ctx context.Context, call *scope.Call) string {
	if call.Account == "" {
		return ""
	}
	reply, _, _ := send(ctx, call, fileops.Request{Op: fileops.Home}, nil) // the call's own work meets that failure again
	return reply.Path
}

// LacksAccount reports whether the sandbox has one user alone, or none by the name of the call's account.
func LacksAccount(ctx context.Context, call *scope.Call) bool {
	_, _, err := send(ctx, call, fileops.Request{Op: fileops.Home}, nil)
	e, ok := errors.AsType[*tool.Error](err)
	return ok && e.Code == tool.InvalidArguments
}

func startsAtHome(name string) bool { return name == "~" || strings.HasPrefix(name, "~/") }

// expandHome gives ~ the meaning that it has in the sandbox's shell.
func expandHome(ctx context.Context, call *scope.Call, name string) string {
	if !startsAtHome(name) {
		return name
	}
	if home := AccountHome(ctx, call); path.IsAbs(home) {
		return strings.TrimSuffix(home, "/") + cmp.Or(name[1:], "/")
	}
	sb, err := call.Box(ctx)
	if err != nil {
		return name // The request meets that failure again.
	}
	for _, entry := range sb.Environ() {
		if home, ok := strings.CutPrefix(entry, "HOME="); ok {
			return home + name[1:]
		}
	}
	return name
}

// Take returns the first limit bytes of a file that Mitten had a command write, and deletes it.
func Take(ctx context.Context, call *scope.Call, name string, limit int) ([]byte, error) {
	_, data, err := send(ctx, call, fileops.Request{Op: fileops.Read, Path: name, Raw: true, Limit: limit}, nil)
	if err == nil {
		_, _, err = send(ctx, call, fileops.Request{Op: fileops.Delete, Path: name}, nil)
	}
	return data, err
}
