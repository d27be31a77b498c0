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
	// name is that process's.
	name string
}

// ahead serves any start that finds no process in a Spare of its own.
var ahead Spare

// Ahead boots one first process in the background, for the next start that wants one of this name.
func Ahead(name string) {
	ahead.mu.Lock()
	defer ahead.mu.Unlock()
	ahead.bootLocked(name)
}

// DiscardAhead ends that process, if no start has taken it.
func DiscardAhead() { ahead.Close() }

func (s *Spare) take(name string) (child Child, ok bool) {
	if s == nil {
		return child, false
	}
	s.mu.Lock()
	var next chan Child
	if s.name == name {
		next, s.next = s.next, nil
	}
	s.mu.Unlock()
	if next != nil {
		child, ok = <-next
	}
	return child, ok
}

// Take is [InNamespaces], with a process that has booted already if there is one.
func (s *Spare) Take(name string) (Child, error) {
	for _, from := range []*Spare{s, &ahead} {
		if child, ok := from.take(name); ok {
			if ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(child.PidFD), Events: unix.POLLIN}}, 0); ended == 0 {
				return child, nil
			}
			child.Discard()
		}
	}
	return InNamespaces(name)
}

// Close ends the process that it keeps.
func (s *Spare) Close() {
	s.mu.Lock()
	s.closed = true
	name := s.name
	s.mu.Unlock()
	if child, ok := s.take(name); ok {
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
	if s.used {
		s.bootLocked(name)
	}
	s.used = true
}

func (s *Spare) bootLocked(name string) {
	if s.closed || s.next != nil {
		return
	}
	next := make(chan Child, 1)
	s.next, s.name = next, name
	go func() {
		defer close(next)
		if child, err := InNamespaces(name); err == nil { // or else the next start says why
			next <- child
		}
	}()
}
