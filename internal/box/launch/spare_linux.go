//go:build amd64 || arm64

package launch

import (
	"sync"

	"golang.org/x/sys/unix"
)

// A Spare keeps one first process booted, for a program that starts many sandboxes. That process
// has been told nothing yet, so it can become any of them. A nil Spare keeps none. It is safe for concurrent use.
type Spare struct {
	mu sync.Mutex
	// used says that there has been a start before. A program that makes only one needs no spare.
	used, closed bool
	// next gets the process once it is there, and is closed if there will be none.
	next chan Child
}

func (s *Spare) take() (child Child, ok bool) {
	if s == nil {
		return child, false
	}
	s.mu.Lock()
	next := s.next
	s.next = nil
	s.mu.Unlock()
	if next != nil {
		child, ok = <-next
	}
	return child, ok
}

// Take is [InNamespaces], for the name that Refill was given.
func (s *Spare) Take(name string) (Child, error) {
	if child, ok := s.take(); ok {
		if ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(child.PidFD), Events: unix.POLLIN}}, 0); ended == 0 {
			return child, nil
		}
		child.Discard()
	}
	return InNamespaces(name)
}

// Close ends the process that it keeps.
func (s *Spare) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	if child, ok := s.take(); ok {
		child.Discard()
	}
}

// Refill boots the next one in the background. Call it once a start is over, so that the two do not compete.
func (s *Spare) Refill(name string) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used && !s.closed && s.next == nil {
		next := make(chan Child, 1)
		s.next = next
		go func() {
			defer close(next)
			if child, err := InNamespaces(name); err == nil { // or else the next start says why
				next <- child
			}
		}()
	}
	s.used = true
}
