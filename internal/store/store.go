// Package store says what Mitten keeps between runs. A Store makes no decisions,
// and any number of processes may use the same one at once.
package store

import "errors"

// Store is all of that state. A process opens it once. It is safe for concurrent use.
type Store interface {
	Trail
	Approvals
	Hosts
	Server
	// Shared is nil on one machine, which keeps that state in files.
	Shared() Shared
	// Folder is a local one, for what belongs to the processes of this machine.
	Folder() string
	Close() error
}

// ErrNotFound says that there is no such row.
var ErrNotFound = errors.New("not found")
