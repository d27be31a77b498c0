package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/yamlfile"
)

// Started is the outcome of a call that still runs, or whose Mitten was killed.
const Started = "started"

// Record is one call. The caller redacts it; the log bounds it.
type Record struct {
	ID                             string
	Time                           time.Time
	User, Session, Workspace, Tool string
	// Arguments may be of any size, and need not be JSON. Read back, they are
	// JSON: a string if they were not.
	Arguments json.RawMessage
	// ArgumentsSHA256 and ArgumentsBytes describe the whole arguments. They are
	// set on reading, when less than the whole was kept.
	ArgumentsSHA256 string
	ArgumentsBytes  int
	// Decision is allow, approved, pending, deny or invalid.
	Decision, DecidedBy, ApprovalID string
	// Traceparent is the W3C header that the call came with.
	Traceparent string

	// Outcome is ok, an error code or [Started].
	Outcome, Error   string
	ExitCode         *int
	Duration         time.Duration
	Reached, Refused []string

	// seq and begun are of the entry that Begin wrote.
	seq   int64
	begun verdict
}

// opening is what an entry's body says about a call before it runs.
type opening struct {
	ID              string          `json:"id"`
	Session         string          `json:"session,omitempty"`
	Workspace       string          `json:"workspace,omitempty"`
	Arguments       json.RawMessage `json:"arguments"`
	ArgumentsSHA256 string          `json:"arguments_sha256,omitempty"`
	ArgumentsBytes  int             `json:"arguments_bytes,omitempty"`
	verdict
	Traceparent string `json:"traceparent,omitempty"`
}

// verdict is part of the opening. A call's end has one too if it has changed, as when a rule on writes steps in.
type verdict struct {
	Decision   string `json:"decision"`
	DecidedBy  string `json:"decided_by,omitempty"`
	ApprovalID string `json:"approval_id,omitempty"`
}

// ending is what it says afterwards.
type ending struct {
	Error    string        `json:"error,omitempty"`
	ExitCode *int          `json:"exit_code,omitempty"`
	Duration time.Duration `json:"duration_ns"`
	Reached  []string      `json:"reached,omitempty"`
	Refused  []string      `json:"refused,omitempty"`
}

func (r *Record) opening() opening {
	o := opening{
		ID: display.Ends(r.ID, maxName), Session: display.Ends(r.Session, maxName), Workspace: display.Ends(r.Workspace, maxText),
		verdict: r.verdict(), Traceparent: r.Traceparent,
	}
	var whole bool
	if o.Arguments, whole = boundArguments(r.Arguments); !whole {
		sum := sha256.Sum256(r.Arguments)
		o.ArgumentsSHA256, o.ArgumentsBytes = hex.EncodeToString(sum[:]), len(r.Arguments)
	}
	return o
}

func (r *Record) verdict() verdict {
	return verdict{display.Ends(r.Decision, maxName), display.Ends(r.DecidedBy, maxText), display.Ends(r.ApprovalID, maxName)}
}

func (r *Record) ending() *ending {
	return &ending{display.Ends(r.Error, maxText), r.ExitCode, r.Duration, boundHosts(r.Reached), boundHosts(r.Refused)}
}

// encode is for values that always encode. A command line in the file reads as it was written.
func encode(v any) string {
	text, _ := yamlfile.JSON(v)
	return string(text)
}
