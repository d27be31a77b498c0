// Package shortage notices when a file could not be read for want of
// descriptors or memory. Code that looks for what to guard takes an unreadable
// file for an empty one, since the sandbox could not read it either. A shortage
// passes, though, so what was worked out during one must be thrown away.
package shortage

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

var count atomic.Uint64

var errShort = errors.New("too few descriptors or too little memory were left to see what must be guarded or limited\n" +
	"  hint: close a session, or raise the limit with ulimit -n or LimitNOFILE")

// Note takes an error that its caller will pass over.
func Note(err error) {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM) {
		count.Add(1)
	}
}

// ReadDir lists what it can of a folder, and notes a shortage.
func ReadDir(dir string) []os.DirEntry {
	entries, err := os.ReadDir(dir)
	Note(err)
	return entries
}

// ReadStart returns the first bytes of a regular file, or none, and notes a shortage.
func ReadStart(name string, limit int64) []byte {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	// Neither this open nor a read by offset waits, should a FIFO have taken the file's place.
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		Note(err)
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.NewSectionReader(file, 0, limit))
	return data
}

// Once is like [sync.OnceValue], but keeps no value that was found during a shortage.
func Once[T any](find func() T) func() T {
	var mu sync.Mutex
	var value T
	var known bool
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if !known {
			short := Watch()
			value = find()
			known = short() == nil
		}
		return value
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
