package repl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image/png"
	"io"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/internal/tools/shell"
)

// Bounds on what an interpreter sends.
const (
	// maxText is in characters, of a value or a traceback.
	maxText   = 512 << 10
	maxImages = 8
	maxImage  = 1 << 20
)

// A reply is the host's account of one call.
type reply struct {
	Value     *string `json:"value"`
	Exception *string `json:"exception"`
	// Images is an array, so that the decoder drops any more than that.
	Images  [maxImages][]byte `json:"images"`
	Omitted uint16            `json:"omitted"`
	// Changed names the first of the user's modules that were edited after their import.
	Changed [5]string `json:"changed"`
	// Pending says that the code started work which a script would have waited for.
	Pending bool `json:"pending"`
}

type image struct {
	MimeType string `json:"mime_type"`
	Data     []byte `json:"data"`
}

type output struct {
	Stdout    string  `json:"stdout"`
	Stderr    string  `json:"stderr"`
	Value     *string `json:"value"`
	Exception *string `json:"exception"`
	Images    []image `json:"images"`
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

func (o *output) note(format string, args ...any) {
	o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
}

func (o *output) text(r capture.Result) string {
	o.Truncated = o.Truncated || r.Truncated
	return r.Text
}

// fill takes an answer in, holding each of its texts to limit.
func (o *output) fill(a answer, folder capture.Folder, limit int) {
	o.Stdout, o.StdoutFile = o.text(a.stdout), a.stdout.File
	o.Stderr, o.StderrFile = o.text(a.stderr), a.stderr.File
	o.streams = [2]capture.Result{a.stdout, a.stderr}
	if a.stdout.Escaped || a.stderr.Escaped {
		o.note(`the output is not valid UTF-8: its stray bytes are shown as \xNN`)
	}
	if a.reply == nil {
		return
	}
	bound := func(name string, text *string) *string {
		if text == nil {
			return nil
		}
		w := capture.New(folder, name, limit)
		_, _ = io.WriteString(w, *text) // it never fails
		return new(o.text(w.Finish()))
	}
	o.Value, o.Exception = bound("value", a.reply.Value), bound("exception", a.reply.Exception)

	if changed := slices.DeleteFunc(a.reply.Changed[:], func(file string) bool { return file == "" }); len(changed) > 0 {
		o.note("edited since the import: %.1000q; a new import gives the new code, and what was imported before keeps the old", strings.Join(changed, ", "))
	}
	if a.reply.Pending {
		o.note("timers, requests or child processes that the code started have not finished; await them, or see their output in the next call")
	}

	omitted := int(a.reply.Omitted)
	for _, data := range a.reply.Images {
		if data == nil {
			continue
		}
		if _, err := png.DecodeConfig(bytes.NewReader(data)); err != nil || len(data) > maxImage {
			omitted++
		} else {
			o.Images = append(o.Images, image{MimeType: "image/png", Data: data})
		}
	}
	if omitted > 0 {
		o.Truncated = true
		o.note("figures left out: %d; a call returns %d, of up to %d MiB each, so save the others to files", omitted, maxImages, maxImage>>20)
	}
}

// complaints is the text in which a blocked path may be named.
func (o *output) complaints() string {
	tail := func(text string) string { return text[max(0, len(text)-16<<10):] }
	if o.Exception == nil {
		return tail(o.Stderr)
	}
	return tail(o.Stderr) + "\n" + tail(*o.Exception)
}

// Render gives the call as a terminal would, with a bracketed line before each other part.
func (o *output) Render() string {
	var text shell.Transcript
	text.Streams(o.streams[0], o.streams[1])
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
func (o *output) Content() json.RawMessage {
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
