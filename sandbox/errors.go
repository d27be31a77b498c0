package sandbox

import (
	"fmt"
	"io/fs"

	"github.com/mitten/mitten/internal/box"
)

// Denial is one thing that the policy refused.
type Denial struct {
	// Kind is read, write, exec, hidden, protected, spawn or network.
	Kind   string
	Target string
	// Hint says why, and names the setting that would allow it.
	Hint string
	// Shared says that another command may have been the one refused.
	Shared bool
}

func denials(found []box.Denial) (list []Denial) {
	for _, d := range found {
		list = append(list, Denial(d))
	}
	return list
}

// ExitError is a command that ended by itself and failed.
type ExitError struct {
	// Code is the exit status, or 128+N after signal N.
	Code int
	// Stderr is filled by [Cmd.Output].
	Stderr []byte
}

func (e *ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// LimitError is a command that a limit ended, or made fail.
type LimitError struct {
	// Limit is timeout, memory, processes, cpu_time, open_files, file_size, tmp or output.
	Limit string
	// Hint names the setting that would raise it, and Code is the exit status.
	Hint string
	Code int

	message string
}

func (e *LimitError) Error() string { return e.message }

// StartError is a program that could not start. It wraps [fs.ErrPermission] if it may not, and else [fs.ErrNotExist].
type StartError struct {
	// Code is 127 for a missing program and 126 for one that cannot run, as in a shell. It is 0 if Dir is at fault.
	Code    int
	message string
}

func (e *StartError) Error() string { return e.message }

func (e *StartError) Unwrap() error {
	if e.Code == 126 {
		return fs.ErrPermission
	}
	return fs.ErrNotExist
}
