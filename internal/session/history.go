package session

import (
	"context"
	"encoding/json"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/tools/undo"
	"github.com/mitten/mitten/tool"
)

// MaxDiff bounds the text of [Session.Diff].
const MaxDiff = 8 << 20

// History lists the user's calls that changed the workspace, in this session or another, newest first. limit is 0 for all.
func (s *Session) History(ctx context.Context, limit int) ([]history.Entry, error) {
	if _, err := s.scope.Resolve(ctx); err != nil {
		return nil, err
	}
	entries, err := s.scope.History("").List(limit)
	clean := s.scope.Redactor().String
	for _, e := range entries {
		for i, c := range e.Changes {
			e.Changes[i].Path, e.Changes[i].From = clean(c.Path), clean(c.From)
		}
	}
	return entries, err
}

// Diff shows some of them, with the values of secrets redacted.
func (s *Session) Diff(ctx context.Context, c history.Choice) (diff string, truncated bool, err error) {
	if _, err := s.scope.Resolve(ctx); err != nil {
		return "", false, err
	}
	if diff, truncated, err = s.scope.History("").DiffText(c, MaxDiff, s.scope.Redactor().Bytes); err != nil {
		return "", false, undo.Coded(err)
	}
	return diff, truncated, nil
}

// Undo takes some of them back, as one call of history:undo.
func (s *Session) Undo(ctx context.Context, r undo.Request, o CallOptions) tool.Result {
	args, _ := json.Marshal(r) // plain data always encodes
	return s.transfer(ctx, undo.ForUser(), args, o)
}

// BoundEntries limits what one call may replace. Call it before any session is opened.
func (rt *Runtime) BoundEntries(size int64) {
	if kept := rt.sandbox.History; kept != nil {
		kept.MaxEntry = size
	}
}
