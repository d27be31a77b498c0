package repl

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/internal/tools/shell"
)

// maxText bounds what the host sends of a value, a traceback or a message, in characters.
const maxText = 512 << 10

// A reply is the host's account of one call.
type reply struct {
	Value     *string `json:"value"`
	Exception *string `json:"exception"`
	Name      string  `json:"name"`
	Message   string  `json:"message"`
	// Displays is an array, so that the decoder drops any more than that.
	Displays [maxDisplays]*shown `json:"displays"`
	// Omitted counts the displays and images that did not fit.
	Omitted uint32 `json:"omitted"`
	// Changed names the first of the user's modules that were edited after their import.
	Changed [5]string `json:"changed"`
	// Pending says that the code started work which a script would have waited for.
	Pending bool `json:"pending"`
}

// Output is the output of repl:run.
type Output struct {
	Stdout    string  `json:"stdout"`
	Stderr    string  `json:"stderr"`
	Value     *string `json:"value"`
	Exception *string `json:"exception"`
	// ExceptionName and ExceptionValue are its class and its message. Exception is the traceback.
	ExceptionName  string    `json:"exception_name,omitempty"`
	ExceptionValue string    `json:"exception_value,omitempty"`
	Images         []Image   `json:"images"`
	Displays       []Display `json:"displays"`
	ExecutionCount int       `json:"execution_count"`
	// StateKept says that what earlier calls defined was there for this one, and still is.
	StateKept bool         `json:"state_kept"`
	Truncated bool         `json:"truncated"`
	Denials   []box.Denial `json:"denials"`
	// BetweenCalls is what threads, timers and children printed since the last call.
	BetweenCalls string      `json:"between_calls,omitempty"`
	LeftRunning  []jobs.Left `json:"left_running,omitempty"`
	StdoutFile   string      `json:"stdout_file,omitempty"`
	StderrFile   string      `json:"stderr_file,omitempty"`
	Notes        []string    `json:"notes,omitempty"`

	streams [2]capture.Result
}

func (o *Output) note(format string, args ...any) {
	o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
}

func (o *Output) text(r capture.Result) string {
	o.Truncated = o.Truncated || r.Truncated
	return r.Text
}

// bound cuts text to limit, and saves the whole under name if that was needed.
func (o *Output) bound(text string, folder capture.Folder, name string, limit int) string {
	w := capture.New(folder, name, limit)
	_, _ = io.WriteString(w, text) // it never fails
	return o.text(w.Finish())
}

// fill takes an answer in, holding each of its texts to limit.
func (o *Output) fill(a answer, folder capture.Folder, limit int, r request) {
	o.Stdout, o.StdoutFile = o.text(a.stdout), a.stdout.File
	o.Stderr, o.StderrFile = o.text(a.stderr), a.stderr.File
	o.streams = [2]capture.Result{a.stdout, a.stderr}
	if a.stdout.Escaped || a.stderr.Escaped {
		o.note(`the output is not valid UTF-8: its stray bytes are shown as \xNN`)
	}
	if a.reply == nil {
		return
	}
	if a.reply.Value != nil {
		o.Value = new(o.bound(*a.reply.Value, folder, "value", limit))
	}
	if a.reply.Exception != nil {
		o.Exception = new(o.bound(*a.reply.Exception, folder, "exception", limit))
		o.ExceptionName = display.Clip(cmp.Or(a.reply.Name, "Error"), maxName)
		o.ExceptionValue = o.bound(a.reply.Message, folder, "message", max(limit, r.Room))
	}
	o.show(a.reply, folder, limit, r.Room)
	if r.Rich && o.Value != nil && *o.Value != *a.reply.Value {
		o.keepWholeValue(*a.reply.Value)
	}

	if changed := slices.DeleteFunc(a.reply.Changed[:], func(file string) bool { return file == "" }); len(changed) > 0 {
		o.note("edited since the import: %.1000q; a new import gives the new code, and what was imported before keeps the old", strings.Join(changed, ", "))
	}
	if a.reply.Pending {
		o.note("timers, requests or child processes that the code started have not finished; await them, or see their output in the next call")
	}
}

// complaints is the text in which a blocked path may be named.
func (o *Output) complaints() string {
	tail := func(text string) string { return text[max(0, len(text)-16<<10):] }
	if o.Exception == nil {
		return tail(o.Stderr)
	}
	return tail(o.Stderr) + "\n" + tail(*o.Exception)
}

// Render gives the call as a terminal would, with a bracketed line before each other part.
func (o *Output) Render() string {
	var text shell.Transcript
	text.Streams(o.streams[0], o.streams[1])
	for _, d := range o.Displays {
		if !d.Main && (d.Image == nil || len(d.Data) > 0) {
			text.Part(d.heading(), d.Text)
		}
	}
	if o.Value != nil {
		text.Part("value", *o.Value)
	}
	if o.Exception != nil {
		text.Part("exception", *o.Exception)
	}
	if o.BetweenCalls != "" {
		text.Part("printed since the last call", o.BetweenCalls)
	}
	if len(o.Images) > 0 {
		text.Part(fmt.Sprint("images: ", len(o.Images)), "")
	}
	text.Remarks(o.Denials, o.LeftRunning, o.Notes)
	if text.Len() == 0 {
		text.Part("no output", "")
	}
	return text.String()
}

// Content gives the text and the images as MCP blocks, if there are images.
func (o *Output) Content() json.RawMessage {
	if len(o.Images) == 0 {
		return nil
	}
	blocks := []map[string]any{{"type": "text", "text": o.Render()}}
	for _, i := range o.Images {
		blocks = append(blocks, map[string]any{"type": "image", "mimeType": i.MimeType, "data": i.Data})
	}
	content, _ := json.Marshal(blocks) // strings and bytes always encode
	return content
}
