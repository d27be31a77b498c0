package store

import "time"

// First returns a query's first row, or [ErrNotFound].
func First[T any](list []T, err error) (item T, _ error) {
	if err != nil {
		return item, err
	}
	if len(list) == 0 {
		return item, ErrNotFound
	}
	return list[0], nil
}

// ExpiryColumn is how a database holds a time of expiry: in milliseconds, with 0 for never.
func ExpiryColumn(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// ExpiryOf reads an [ExpiryColumn].
func ExpiryOf(column int64) time.Time {
	if column == 0 {
		return time.Time{}
	}
	return time.UnixMilli(column)
}
