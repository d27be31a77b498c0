package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/internal/yamlfile"
)

// withoutHTMLEscapes takes back what Go's encoder does to JSON for a browser's sake, here or in a client.
// A doubled backslash is matched first, since its second half starts no escape.
var withoutHTMLEscapes = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// auditLine is a call as a person reads it. Much of it was chosen by a model.
func auditLine(r audit.Record) string {
	outcome, took := r.Outcome, "-"
	if r.ExitCode != nil && *r.ExitCode != 0 {
		outcome += fmt.Sprintf(" (exit %d)", *r.ExitCode)
	}
	if r.Outcome != audit.Started {
		took = fmt.Sprintf("%.1fms", r.Duration.Seconds()*1000)
		if r.Duration >= time.Second {
			took = r.Duration.Round(100 * time.Millisecond).String()
		}
	}
	// A made-up name with spaces could pass for the columns after it.
	name := r.Tool
	if name == "" || strings.ContainsFunc(name, unicode.IsSpace) {
		name = fmt.Sprintf("%q", name)
	}
	line := fmt.Sprintf("%s  %s  %-15s  %-8s  %-18s  %7s  %s",
		r.Time.Format(time.DateTime), cmp.Or(r.User, "-"), name, r.Decision, outcome, took, display.Clip(withoutHTMLEscapes.Replace(string(r.Arguments)), 200))
	for _, note := range [][2]string{
		{"by", r.DecidedBy}, {"reached", strings.Join(r.Reached, ", ")}, {"refused", strings.Join(r.Refused, ", ")}, {"error", r.Error},
	} {
		if note[1] != "" {
			line += "  " + note[0] + ": " + display.Clip(note[1], 200)
		}
	}
	return display.ForTerminal(line, "")
}

// auditJSON is a call as a program reads it.
func auditJSON(r audit.Record) string {
	// The arguments were decoded from JSON, and nothing else can fail to encode.
	line, _ := yamlfile.JSON(struct {
		ID              string          `json:"id"`
		Time            string          `json:"time"`
		User            string          `json:"user"`
		Session         string          `json:"session"`
		Workspace       string          `json:"workspace"`
		Tool            string          `json:"tool"`
		Arguments       json.RawMessage `json:"arguments"`
		ArgumentsSHA256 string          `json:"arguments_sha256,omitempty"`
		ArgumentsBytes  int             `json:"arguments_bytes,omitempty"`
		Decision        string          `json:"decision"`
		DecidedBy       string          `json:"decided_by,omitempty"`
		ApprovalID      string          `json:"approval_id,omitempty"`
		Outcome         string          `json:"outcome"`
		Error           string          `json:"error,omitempty"`
		ExitCode        *int            `json:"exit_code,omitempty"`
		Milliseconds    float64         `json:"duration_ms"`
		Reached         []string        `json:"hosts_reached,omitempty"`
		Refused         []string        `json:"hosts_refused,omitempty"`
		Traceparent     string          `json:"traceparent,omitempty"`
	}{
		r.ID, r.Time.UTC().Format("2006-01-02T15:04:05.000000Z"), r.User, r.Session, r.Workspace, r.Tool,
		r.Arguments, r.ArgumentsSHA256, r.ArgumentsBytes, r.Decision, r.DecidedBy, r.ApprovalID,
		r.Outcome, r.Error, r.ExitCode, float64(r.Duration.Microseconds()) / 1000, r.Reached, r.Refused, r.Traceparent,
	})
	return inertJSON(string(line))
}

// inertJSON spells out what JSON lets through and a terminal would act on. The
// values stay the same.
func inertJSON(line string) string {
	var out strings.Builder
	for _, r := range line {
		if r > '~' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
