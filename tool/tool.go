// Package tool defines what an agent may call: tools, their registry, and the
// results and coded errors of a call.
package tool

import (
	"context"
	"encoding/json"

	"github.com/mitten/mitten/policy"
)

// Tool is one thing that a model may call. A Tool that the embedding program
// registers runs in that program, outside any sandbox: it is trusted code.
type Tool struct {
	// Name is the canonical name, such as fs:read_file.
	Name        string
	Description string
	// Parameters is the JSON Schema of the arguments, an object. Without one,
	// the tool takes no arguments.
	Parameters json.RawMessage
	// Accepts, when set, is the schema that arguments are checked against, and
	// Parameters a simpler form of it that every vendor takes.
	Accepts json.RawMessage
	// Version changes whenever what the tool does changes, such as with a hash
	// of its code. Approvals hold for one version.
	Version string
	// Like names a tool whose rules, and approvals for the session, hold for
	// this one too. [Intent.LikeArguments] gives the call to judge.
	Like string
	// ReadOnly says that a call changes nothing.
	ReadOnly bool
	// Unavailable, when set, says why the tool cannot work. Such a tool is
	// not advertised, and a call to it fails with that reason.
	Unavailable string
	// Needs, when set, gives that reason for a session's policy, or "" if the tool can work there.
	Needs func(policy.Policy) string
	// OwnTimeout says that Run limits its own time, and OwnOutputLimit that
	// it bounds its own output. Otherwise the policy's limits apply.
	OwnTimeout     bool
	OwnOutputLimit bool

	// Inspect, when set, says what a call with these valid arguments would
	// do. It must have no effect. An error ends the call.
	Inspect func(ctx context.Context, args json.RawMessage) (Intent, error)
	// Preview, when set, shows what a call would change. It must have no
	// effect, and runs only when a person is to be asked.
	Preview func(ctx context.Context, args json.RawMessage) (Preview, error)
	// Run carries the call out, and must stop when ctx ends. Its output is
	// marshalled to JSON and kept even beside an error. An [*Error] gives the
	// failure its code.
	Run func(ctx context.Context, args json.RawMessage) (any, error)
}

// Intent is what a call is about to do.
type Intent struct {
	// Asks lists the reasons why a person must approve the call.
	Asks []Ask
	// Paths holds, by parameter, the absolute paths that a path argument
	// stands for: as cleaned, and with links resolved. Rules match any of them.
	// A parameter that was left out is listed with its default, and a final /
	// stands for a whole tree.
	Paths map[string][]string
	// LikeArguments are those of the same call made through [Tool.Like].
	LikeArguments json.RawMessage
	// Removes holds those of Paths that the call deletes or moves away. Rules that deny or ask about fs:delete judge them too.
	Removes []string
}

// Preview is what a call would change.
type Preview struct {
	// Text is shown to the person who approves, such as a diff.
	Text string
	// Basis identifies the state that Text was made from, such as a file's
	// hash. An approval holds only while it stays the same.
	Basis string
}

// Ask is one reason to ask a person.
type Ask struct {
	Reason string
	// Hint names the setting that would make asking needless.
	Hint string
	// Scope spells out what an approval for the whole session would cover,
	// such as "the command terraform". Empty means every call of the tool.
	Scope string
	// Each says that no approval for the session covers such a call, and
	// Required that no rule can allow it without asking.
	Each, Required bool
	// Undoable says that what is asked about stays in the sandbox, where history
	// keeps what it replaces. An unattended session does not ask about that.
	Undoable bool
}

// ContentHolder is an output that has more than text to show, such as images.
type ContentHolder interface {
	// Content returns a JSON array of MCP content blocks, or nil.
	Content() json.RawMessage
}

// Renderer is an output that words itself for a model. Other outputs are
// shown as their JSON.
type Renderer interface {
	Render() string
}
