// Package hint lets an error carry its fix, apart from its message.
package hint

import (
	"errors"
	"fmt"
)

// Error is a failure that knows what would mend it. Wrap it with %w to keep the hint.
type Error struct {
	Err  error
	Hint string
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// With adds a formatted hint to err.
func With(err error, format string, args ...any) error {
	return &Error{err, fmt.Sprintf(format, args...)}
}

// Split returns an error's message, and its outermost hint if it has one.
func Split(err error) (message, hint string) {
	if spelled, ok := err.(spelledOut); ok { //nolint:errorlint // only the outermost decides the message
		err = spelled.error
	}
	if e, ok := errors.AsType[*Error](err); ok {
		hint = e.Hint
	}
	return err.Error(), hint
}

// Text returns both, for a place that has no field for a hint.
func Text(err error) string {
	message, hint := Split(err)
	if hint == "" {
		return message
	}
	return message + "\n  hint: " + hint
}

// SpellOut makes [Text] the error's message, for a caller outside Mitten, who will only print it.
func SpellOut(err error) error {
	if _, ok := errors.AsType[*Error](err); !ok {
		return err
	}
	return spelledOut{err}
}

type spelledOut struct{ error }

func (s spelledOut) Error() string { return Text(s.error) }
func (s spelledOut) Unwrap() error { return s.error }
