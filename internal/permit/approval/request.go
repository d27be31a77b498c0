// Package approval keeps the requests that wait for a person, and words them.
package approval

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/display"
)

// Request is a call that waits for a person's answer.
type Request struct {
	ID        string          `json:"id"`
	Tool      string          `json:"tool"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
	User      string          `json:"user"`
	Workspace string          `json:"workspace"`
	// Session is the id of the one that asked last.
	Session string `json:"session,omitempty"`
	// Reasons say why it asks.
	Reasons []string `json:"reasons"`
	// Preview shows what would change, such as a diff.
	Preview string `json:"preview,omitempty"`
	// Writes names the rules on writes that a yes lifts, for a call that ran and was kept from some paths.
	Writes []string `json:"writes,omitempty"`
	// Scope spells out what an approval for the session would cover. It is
	// empty when the call can be approved only once.
	Scope string `json:"scope,omitempty"`
	// Rememberable says that a yes can hold for the workspace from then on, as one to network:request can.
	Rememberable bool      `json:"rememberable,omitempty"`
	Expires      time.Time `json:"expires"`

	binding string // set by the Queue that returned it
	call    string
	grants  map[string]string
}

// For ties r to a hash of its call alone, and to the scopes, by their keys, that a yes for the session would grant.
func For(r Request, call string, grants map[string]string) Request {
	r.call, r.grants = call, grants
	return r
}

// Answer is a person's decision. The zero Answer is no.
type Answer struct {
	Approve bool `json:"approve"`
	// ForSession extends an approval to the request's Scope, if it has one.
	ForSession bool `json:"for_session,omitempty"`
	// Remember makes it hold for the user and the workspace, if the request is Rememberable.
	Remember bool `json:"remember,omitempty"`
	// Reason goes to the model with a no.
	Reason string `json:"reason,omitempty"`
	// By names who answered, for the audit trail.
	By string `json:"by,omitempty"`
}

// Text words a request for a person. Control characters and direction marks are
// escaped, and each line of a model's text starts with a bar, so none can pass for ours.
func (r Request) Text() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s asks to run %s in %s\n", display.Escape(r.User, ""), display.Escape(r.Tool, ""), display.Escape(r.Workspace, ""))
	for _, reason := range r.Reasons {
		fmt.Fprintf(&text, "why: %s\n", display.Escape(reason, ""))
	}
	var arguments map[string]json.RawMessage
	_ = json.Unmarshal(r.Arguments, &arguments) // they were validated as an object
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		var value string
		if raw := arguments[name]; raw[0] != '"' || json.Unmarshal(raw, &value) != nil {
			var compact bytes.Buffer
			_ = json.Compact(&compact, raw)
			value = compact.String()
		} else if value == "" || !strings.Contains(value, "\n") && value != strings.TrimSpace(value) {
			value = string(raw)
		}
		block(&text, "  "+display.Escape(name, ""), value)
	}
	if r.Preview != "" {
		block(&text, "changes", strings.TrimSuffix(r.Preview, "\n"))
	}
	return text.String()
}

func block(text *strings.Builder, label, value string) {
	if !strings.Contains(value, "\n") {
		fmt.Fprintf(text, "%s: %s\n", label, display.Escape(value, ""))
		return
	}
	fmt.Fprintf(text, "%s:\n", label)
	for line := range strings.SplitSeq(value, "\n") {
		fmt.Fprintf(text, "    | %s\n", display.Escape(line, "\t"))
	}
}
