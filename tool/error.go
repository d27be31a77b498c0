package tool

import (
	"fmt"
	"syscall"

	"github.com/mitten/mitten/internal/display/hint"
)

// Code says what kind of failure a call met.
type Code string

// The codes of a failed call.
const (
	UnknownTool      Code = "unknown_tool"
	InvalidArguments Code = "invalid_arguments"
	NotFound         Code = "not_found"
	Denied           Code = "denied"
	ApprovalRequired Code = "approval_required"
	Timeout          Code = "timeout"
	LimitExceeded    Code = "limit_exceeded"
	Unavailable      Code = "unavailable"
	Failed           Code = "failed"
	Internal         Code = "internal"
)

// Error is a failure that a model can act on.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Hint says what would make the call work.
	Hint string `json:"hint,omitempty"`
	// ApprovalID names the request that a person must settle, with [ApprovalRequired].
	ApprovalID string `json:"approval_id,omitempty"`
	// Errno is set for a failure on a file, and errors.Is sees it. A refusal is EACCES.
	Errno syscall.Errno `json:"-"`
}

// Errorf returns an Error with a formatted message. It keeps the hint of a sandbox's error among args.
func Errorf(code Code, format string, args ...any) *Error {
	e := &Error{Code: code, Message: fmt.Sprintf(format, args...)}
	for _, arg := range args {
		if err, ok := arg.(error); ok {
			_, e.Hint = hint.Split(err)
		}
	}
	return e
}

// WithHint returns a copy of e with a formatted hint.
func (e *Error) WithHint(format string, args ...any) *Error {
	hinted := *e
	hinted.Hint = fmt.Sprintf(format, args...)
	return &hinted
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns Errno, if that is set.
func (e *Error) Unwrap() error {
	if e == nil || e.Errno == 0 {
		return nil
	}
	return e.Errno
}
