// Package undo provides the history:* tools.
package undo

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// maxListed bounds the changes that a result lists.
const maxListed = 200

// Choice is the arguments of both tools.
type Choice struct {
	ID    string   `json:"id,omitempty" jsonschema:"A call's id. Default: the newest that changed files."`
	Since string   `json:"since,omitempty" jsonschema:"A call's id: that call and all later ones."`
	Paths []string `json:"paths,omitempty" jsonschema:"Only these files or folders."`
}

// Request is an undo that a program or a person asks for, and no model.
type Request struct {
	Choice
	DryRun bool `json:"dry_run,omitempty"`
	Force  bool `json:"force,omitempty"`
}

// Tools returns the two that a model may use, over its own session's calls.
func Tools() []tool.Tool {
	diff := tool.New("history:diff", "Show what this session's calls changed in files, as a unified diff. It covers the shell and every other tool.", scope.Handler(showDiff))
	diff.ReadOnly, diff.OwnOutputLimit = true, true
	undo := tool.New("history:undo", "Take back what one of this session's calls changed in files, also in ignored ones and in .git. "+
		"It changes nothing if one of them has been changed since. Undoing an undo redoes.",
		scope.Handler(func(ctx context.Context, call *scope.Call, c Choice) (*output, error) {
			return run(ctx, call, call.History(call.Trace.Author.Session), Request{Choice: c})
		}))
	undo.OwnOutputLimit, undo.OwnTimeout = true, true
	return []tool.Tool{diff, undo}
}

// ForUser returns history:undo for a [Request], over all of the user's calls in the workspace.
func ForUser() tool.Tool {
	t := tool.New("history:undo", "Take a call back.", scope.Handler(func(ctx context.Context, call *scope.Call, r Request) (*output, error) {
		return run(ctx, call, call.History(""), r)
	}))
	t.OwnOutputLimit, t.OwnTimeout = true, true
	return t
}

type diffOutput struct {
	Diff      string `json:"diff"`
	Truncated bool   `json:"truncated"`
}

func showDiff(_ context.Context, call *scope.Call, c Choice) (*diffOutput, error) {
	text, truncated, err := call.History(call.Trace.Author.Session).DiffText(history.Choice(c), call.OutputLimit(1), call.Redactor().Bytes)
	if err != nil {
		return nil, Coded(err)
	}
	return &diffOutput{text, truncated}, nil
}

func (o *diffOutput) Render() string {
	switch {
	case o.Truncated:
		return o.Diff + "\n[truncated; narrow it with paths]"
	case o.Diff == "":
		return "no file's content differs"
	}
	return o.Diff
}

type output struct {
	// Undone holds the ids of the calls that were taken back, newest first.
	Undone    []string         `json:"undone"`
	Changes   []history.Change `json:"changes"`
	Truncated bool             `json:"truncated,omitempty"`
	DryRun    bool             `json:"dry_run,omitempty"`

	calls []history.Call
}

func run(ctx context.Context, call *scope.Call, view history.View, r Request) (*output, error) {
	sb, err := call.Box(ctx)
	if err != nil {
		return nil, err
	}
	rules, err := sb.Protection()
	if err != nil {
		return nil, err
	}
	done, err := view.Undo(history.UndoOptions{Choice: history.Choice(r.Choice), Author: *call.Trace.Author, Rules: &rules, DryRun: r.DryRun, Force: r.Force})
	if refusal, refused := errors.AsType[protect.Refusal](err); refused {
		call.Trace.Author.Tell(refusal)
	}
	if err != nil {
		return nil, Coded(err)
	}
	out := &output{Changes: done.Changes[:min(len(done.Changes), maxListed)], Truncated: len(done.Changes) > maxListed, DryRun: r.DryRun, calls: done.Calls}
	for _, c := range done.Calls {
		out.Undone = append(out.Undone, c.ID)
	}
	return out, nil
}

func (o *output) Render() string {
	var lines []string
	for _, c := range o.calls[:min(len(o.calls), 20)] {
		lines = append(lines, fmt.Sprintf("undid %s (%s: %s)", c.ID, c.Tool, display.Line(c.Summary, 80)))
	}
	if more := len(o.calls) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d earlier calls", more))
	}
	if o.DryRun {
		lines = append(lines, "[a dry run: nothing was changed]")
	}
	return strings.Join(lines, "\n")
}

// Coded gives one of history's errors its code.
func Coded(err error) *tool.Error {
	message, fix := hint.Split(err)
	failure := &tool.Error{Code: tool.Failed, Message: message, Hint: fix}
	if _, conflict := errors.AsType[*history.Conflict](err); conflict {
		failure.Hint = "undo the later calls first, or together with since; or leave these paths out with paths"
	} else if _, refused := errors.AsType[protect.Refusal](err); refused {
		failure.Code = tool.Denied
	} else if errors.Is(err, history.ErrNotFound) {
		failure.Code = tool.NotFound
	}
	return failure
}
