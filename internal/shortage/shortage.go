// Package shortage notices when a file could not be read for want of
// descriptors or memory. Code that looks for what to guard takes an unreadable
// file for an empty one, since the sandbox could not read it either. A shortage
// passes, though, so what was worked out during one must be thrown away.
package shortage

import (
	"errors"
	"sync/atomic"
	"syscall"
)

var count atomic.Uint64

var errShort = errors.New("too few descriptors or too little memory were left to see what must be guarded\n" +
	"  hint: close a session, or raise the limit with ulimit -n or LimitNOFILE")

// Note takes an error that its caller will pass over.
func Note(err error) {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM) {
		count.Add(1)
	}
}

// Watch returns a function that fails if any goroutine has noted a shortage since.
func Watch() (check func() error) {
	before := count.Load()
	return func() error {
		if count.Load() != before {
			return errShort
		}
		return nil
	}
}
