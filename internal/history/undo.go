package history

import (
	"errors"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/history/protect"
)

// UndoOptions say what to take back, and how.
type UndoOptions struct {
	Choice
	// Author is the undo's own call. Its summary is filled in.
	Author Author
	// Rules, if set, are those of the sandbox for which it acts.
	Rules *protect.Rules
	// DryRun only checks. Force replaces what has changed since, which the undo's own entry keeps.
	DryRun, Force bool
}

// Undone is the outcome of an undo.
type Undone struct {
	// Calls are those that it took back, newest first.
	Calls []Call `json:"calls"`
	// Changes are its own, or for a dry run those that it would make.
	Changes []Change `json:"changes"`
}

// ErrUndone is wrapped by the error for an entry that has been taken back already.
var ErrUndone = errors.New("it is undone already")

// A Conflict lists the paths that are no longer as the call left them. Nothing has been changed.
type Conflict struct{ Paths []string }

func (c *Conflict) Error() string {
	var names []string
	for _, file := range c.Paths[:min(len(c.Paths), 20)] {
		names = append(names, display.Name(file))
	}
	if len(c.Paths) > len(names) {
		names = append(names, "and more")
	}
	return "conflict: changed since, so nothing was undone: " + strings.Join(names, ", ")
}
