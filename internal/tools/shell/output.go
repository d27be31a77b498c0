package shell

import (
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/tools/capture"
)

type output struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// ExitCode is absent when the call was cancelled or the sandbox died.
	ExitCode    *int         `json:"exit_code,omitempty"`
	Truncated   bool         `json:"truncated"`
	Denials     []box.Denial `json:"denials"`
	LeftRunning []jobs.Left  `json:"left_running"`
	StdoutFile  string       `json:"stdout_file,omitempty"`
	StderrFile  string       `json:"stderr_file,omitempty"`
	Notes       []string     `json:"notes,omitempty"`
}

func newOutput(stdout, stderr capture.Result) *output {
	out := &output{
		Stdout:      stdout.Text,
		Stderr:      stderr.Text,
		Truncated:   stdout.Truncated || stderr.Truncated,
		Denials:     []box.Denial{},
		LeftRunning: []jobs.Left{},
		StdoutFile:  stdout.File,
		StderrFile:  stderr.File,
	}
	const escaped = ` is not valid UTF-8: its stray bytes are shown as \xNN; pipe it through iconv or base64`
	if stdout.Escaped {
		out.Notes = append(out.Notes, "stdout"+escaped)
	}
	if stderr.Escaped {
		out.Notes = append(out.Notes, "stderr"+escaped)
	}
	return out
}

// Render gives the streams as a terminal would, then one bracketed line for
// each thing that is out of the ordinary.
func (o *output) Render() string {
	var text strings.Builder
	line := func(format string, args ...any) {
		if text.Len() > 0 && !strings.HasSuffix(text.String(), "\n") {
			text.WriteByte('\n')
		}
		fmt.Fprintf(&text, "["+format+"]\n", args...)
	}
	text.WriteString(o.Stdout)
	if o.Stderr != "" {
		line("stderr")
		text.WriteString(o.Stderr)
	}
	if o.ExitCode != nil && (*o.ExitCode != 0 || text.Len() == 0) {
		line("exit code %d", *o.ExitCode)
	}
	for _, denial := range o.Denials {
		kind := denial.Kind
		if denial.Shared {
			kind += ", perhaps for another command that was running"
		}
		line("blocked by the sandbox (%s): %s; %s", kind, denial.Target, denial.Hint)
	}
	for _, p := range o.LeftRunning {
		line("%s", p)
	}
	for _, note := range o.Notes {
		line("%s", note)
	}
	return text.String()
}
