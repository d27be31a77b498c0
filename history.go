package mitten

import (
	"context"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/tools/undo"
	"github.com/mitten/mitten/tool"
)

// HistoryEntry is a call that changed files: its ID, Time, Tool and Summary, whether it is Undone, and its Changes.
type HistoryEntry = history.Entry

// HistoryCall is the part of a [HistoryEntry] that names the call, its User and its Session.
type HistoryCall = history.Call

// Change is what became of one Path. Its Kind is created, modified, deleted, renamed (From another path) or mode.
type Change = history.Change

// Choice picks the entry with an ID, or all Since one, and of those some Paths. The zero Choice is the newest entry.
type Choice = history.Choice

// UndoOptions change how [Session.Undo] works.
type UndoOptions struct {
	// DryRun only checks. Force replaces files that have changed since; undoing the undo gives them back.
	DryRun, Force bool
}

// History lists the user's calls that changed the workspace, in this session or another, newest first. limit is 0 for all.
func (s *Session) History(ctx context.Context, limit int) ([]HistoryEntry, error) {
	return s.inner.History(ctx, limit)
}

// Diff shows what the chosen calls changed, as a unified diff of at most 8 MiB.
func (s *Session) Diff(ctx context.Context, c Choice) (diff string, truncated bool, err error) {
	return s.inner.Diff(ctx, c)
}

// Undo takes the chosen calls back: all of it, or nothing. By default it takes the newest that is
// neither undone nor an undo. It is one call, recorded as history:undo, and can itself be undone.
func (s *Session) Undo(ctx context.Context, c Choice, o UndoOptions) tool.Result {
	return s.inner.Undo(ctx, undo.Request{Choice: undo.Choice(c), DryRun: o.DryRun, Force: o.Force}, session.CallOptions{})
}
