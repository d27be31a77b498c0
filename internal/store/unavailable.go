package store

import "errors"

// ErrUnavailable says that a database server cannot be used just now. A write that fails so may yet have been kept.
var ErrUnavailable = errors.New("the database is unavailable")

// Refused reports whether err is an outage or the end of this replica's lease, either of which may pass.
func Refused(err error) bool { return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrFenced) }
