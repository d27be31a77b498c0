package store

import "errors"

// ErrUnavailable says that a database server cannot be used just now. A write that fails so may yet have been kept.
var ErrUnavailable = errors.New("the database is unavailable")
