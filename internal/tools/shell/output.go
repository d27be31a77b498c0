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

	streams [2]capture.Result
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
		streams:     [2]capture.Result{stdout, stderr},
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
	var text Transcript
	text.Streams(o.streams[0], o.streams[1])
	if o.ExitCode != nil && (*o.ExitCode != 0 || text.Len() == 0) {
		text.Part(fmt.Sprint("exit code ", *o.ExitCode), "")
	}
	text.Remarks(o.Denials, o.LeftRunning, o.Notes)
	return text.String()
}

// A Transcript words a command's result for a model.
type Transcript struct{ strings.Builder }

// Part adds a bracketed line, and then body.
func (t *Transcript) Part(heading, body string) {
	if t.Len() > 0 && !strings.HasSuffix(t.String(), "\n") {
		t.WriteByte('\n')
	}
	t.WriteString("[" + heading + "]\n" + body)
}

// Streams adds a command's output, as it was left standing.
func (t *Transcript) Streams(stdout, stderr capture.Result) {
	t.WriteString(stdout.Shown())
	if shown := stderr.Shown(); shown != "" {
		t.Part("stderr", shown)
	}
	if stdout.Redrawn || stderr.Redrawn {
		t.Part(capture.RedrawnNote, "")
	}
}

// Remarks adds a line for each of these.
func (t *Transcript) Remarks(denials []box.Denial, left []jobs.Left, notes []string) {
	for _, d := range denials {
		if d.Shared {
			d.Kind += ", perhaps for another command that was running"
		}
		t.Part(fmt.Sprintf("blocked by the sandbox (%s): %s; %s", d.Kind, d.Target, d.Hint), "")
	}
	for _, p := range left {
		t.Part(fmt.Sprint(p), "")
	}
	for _, note := range notes {
		t.Part(note, "")
	}
}
