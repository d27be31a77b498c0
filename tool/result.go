package tool

import "encoding/json"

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
	// Content is set when the output is a [ContentHolder].
	Content json.RawMessage `json:"content,omitempty"`
	// Notice is news of the session, such as that a restart ended its processes.
	Notice string `json:"notice,omitempty"`
	// Rendered is the output as its [Renderer] words it, if it is one.
	Rendered string `json:"-"`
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
	if r.Error == nil {
		return text
	}
	if text != "" && text[len(text)-1] != '\n' {
		text += "\n"
	}
	text += "error (" + string(r.Error.Code) + "): " + r.Error.Message
	if r.Error.Hint != "" {
		text += "\nhint: " + r.Error.Hint
	}
	return text
}
