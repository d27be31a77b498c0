package session

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

// output is a tool's value as JSON, and as its Renderer words it.
type output struct {
	json    json.RawMessage
	text    string
	content json.RawMessage
}

// encode takes what a tool's Run returned.
func encode(value any, failure error) (output, error) {
	v := reflect.ValueOf(value)
	// A typed tool must return some value beside an error; the zero one says nothing.
	if !v.IsValid() || v.IsZero() && (failure != nil || v.Kind() == reflect.Pointer) {
		return output{}, failure
	}
	var out output
	var err error
	if out.json, err = yamlfile.JSON(value); err != nil {
		if failure == nil {
			failure = tool.Errorf(tool.Internal, "the tool ran, but its output is not JSON: %v", err)
		}
		return output{}, failure
	}
	if renderer, ok := value.(tool.Renderer); ok {
		out.text = renderer.Render()
	}
	if rich, ok := value.(tool.ContentHolder); ok {
		out.setContent(rich.Content())
	}
	return out, failure
}

// setContent takes a tool's blocks, with their images made fit for any front end to hand to a model.
func (out *output) setContent(content json.RawMessage) {
	if content == nil {
		return
	}
	if out.text == "" {
		out.text = modelapi.Word(out.json, content)
	}
	var notes []string
	out.content, notes = modelapi.FitImages(content)
	out.text = strings.Join(append([]string{out.text}, notes...), "\n")
}

// coded returns a failure as a *tool.Error that nothing else holds.
func coded(err error) *tool.Error {
	var failure tool.Error
	failure.Message, failure.Hint = hint.Split(err)
	if inner, ok := errors.AsType[*tool.Error](err); ok {
		failure = *inner
		failure.Message = err.Error()
	}
	if errors.Is(err, store.ErrUnavailable) {
		failure.Code = tool.Unavailable
	}
	failure.Code = cmp.Or(failure.Code, tool.Failed)
	return &failure
}

// redactResult replaces real values in all that a result says. A tool that
// bounds its own output may have cut through one.
func redactResult(r *tool.Result, redactor *redact.Redactor, cut bool) {
	if redactor == nil {
		return
	}
	clean := redactor.String
	if cut {
		clean = redactor.Excerpt
	}
	r.Tool, r.Rendered = redactor.String(r.Tool), clean(r.Rendered)
	if r.Output != nil {
		r.Output = redact.JSON(r.Output, clean)
	}
	if r.Content != nil {
		r.Content = redact.JSON(r.Content, clean)
	}
	if r.Changes != nil {
		for i, file := range r.Changes.Paths {
			r.Changes.Paths[i] = redactor.Excerpt(file)
		}
	}
	if r.Error != nil {
		r.Error.Message, r.Error.Hint = clean(r.Error.Message), clean(r.Error.Hint)
	}
}

// capResult holds a result to the policy's output limit. Cutting JSON breaks
// its shape, so the call fails and both ends are kept as text.
func capResult(r *tool.Result, limit int) {
	if limit <= 0 {
		return
	}
	r.Rendered = display.Ends(r.Rendered, limit)
	if r.Error != nil {
		// A small limit must not make a refusal unreadable.
		const least = 4 << 10
		r.Error.Message, r.Error.Hint = display.Ends(r.Error.Message, max(limit, least)), display.Ends(r.Error.Hint, max(limit, least))
	}
	size := max(len(r.Output), len(r.Content))
	if size <= limit {
		return
	}
	// A front end shows the blocks in place of the text, which says what is left.
	r.Content = nil
	if r.OK {
		r.OK = false
		r.Error = tool.Errorf(tool.LimitExceeded, "%s ran, but its output of %d bytes is over the limit of %d", r.Tool, size, limit).
			WithHint("ask for less, or raise policy.limits.output")
	}
	if len(r.Output) > limit {
		r.Output, _ = yamlfile.JSON(map[string]any{"truncated": true, "text": display.Ends(string(r.Output), limit)})
	}
}

// addErrno gives every failure of a file tool an errno, for programs to tell them apart by.
func addErrno(r *tool.Result) {
	if r.Error == nil || r.Error.Errno != 0 || !strings.HasPrefix(r.Tool, "fs:") {
		return
	}
	r.Error.Errno = cmp.Or(map[tool.Code]syscall.Errno{
		tool.NotFound: syscall.ENOENT, tool.Denied: syscall.EACCES, tool.ApprovalRequired: syscall.EACCES, tool.UnknownTool: syscall.EACCES,
		tool.InvalidArguments: syscall.EINVAL, tool.LimitExceeded: syscall.EDQUOT, tool.Timeout: syscall.ETIMEDOUT,
	}[r.Error.Code], syscall.EIO)
}
