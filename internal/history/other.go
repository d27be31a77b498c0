//go:build !linux

package history

import (
	"errors"
	"io"
)

// No sandbox runs here, so there is nothing to show or undo.

func (View) Diff(Choice, io.Writer) error             { return errors.ErrUnsupported }
func (View) Undo(UndoOptions) (Undone, error)         { return Undone{}, errors.ErrUnsupported }
func (*Store) Rebase(Workspace, string, string) error { return errors.ErrUnsupported }
func (*Store) recover(Workspace, name) (*Part, error) { return nil, nil }
