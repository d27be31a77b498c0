package tool

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/mitten/mitten/internal/display"
)

// Result is the outcome of one call.
type Result struct {
	ID string `json:"id"`
	// Tool is the canonical name, or the name as given if there is no such tool.
	Tool string `json:"tool"`
	OK   bool   `json:"ok"`
	// Output is JSON, or nil. After a timeout or a limit it keeps what was produced.
	Output json.RawMessage `json:"output"`
	// Error is nil exactly when OK is true.
	Error *Error `json:"error,omitempty"`
	// Changes is set when the call changed files, and history kept what they were.
	Changes *Changes `json:"changes,omitempty"`
	// Content is set when the output is a [ContentHolder].
	Content json.RawMessage `json:"content,omitempty"`
	// Notice is news of the session, such as that a restart ended its processes.
	Notice string `json:"notice,omitempty"`
	// Rendered is the output as its [Renderer] words it, if it is one.
	Rendered string `json:"-"`
}

// Err returns Error as an error, which is nil if the call succeeded.
func (r Result) Err() error {
	if r.Error == nil {
		return nil
	}
	return r.Error
}

// Text words the result for a model: the output, then any error and its hint.
func (r Result) Text() string {
	text := r.Rendered
	if text == "" {
		text = string(r.Output)
	}
	if r.Notice != "" {
		text = "[" + r.Notice + "]\n" + text
	}
	if r.Changes != nil {
		text = endLine(text) + r.Changes.line(r.ID)
	}
	if r.Error == nil {
		return text
	}
	text = endLine(text) + "error (" + string(r.Error.Code) + "): " + r.Error.Message
	if r.Error.Hint != "" {
		text += "\nhint: " + r.Error.Hint
	}
	return text
}

func endLine(text string) string {
	if text != "" && text[len(text)-1] != '\n' {
		text += "\n"
	}
	return text
}

// Changes counts the files that a call changed. A rename, or a new mode, counts as Modified.
type Changes struct {
	Created  int `json:"created"`
	Modified int `json:"modified"`
	Deleted  int `json:"deleted"`
	// Paths are the first few, and start at the workspace.
	Paths []string `json:"paths"`
	// Note says that history holds much of what was deleted, and how to free that.
	Note string `json:"note,omitempty"`
}

func (c *Changes) line(id string) string {
	var counts, names []string
	for i, n := range []int{c.Created, c.Modified, c.Deleted} {
		if n > 0 {
			counts = append(counts, strconv.Itoa(n)+[]string{" created", " modified", " deleted"}[i])
		}
	}
	for _, file := range c.Paths[:min(len(c.Paths), 3)] {
		names = append(names, display.Name(display.Clip(file, 80)))
	}
	if c.Created+c.Modified+c.Deleted > len(names) {
		names = append(names, "…")
	}
	text := fmt.Sprintf("[changes %.8s: %s: %s", id, strings.Join(counts, ", "), strings.Join(names, ", "))
	if c.Note != "" {
		text += "; " + c.Note
	}
	return text + "]"
}
