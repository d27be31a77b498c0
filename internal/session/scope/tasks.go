package scope

import "sync"

// Tasks are the goroutines that work for a session outside any call. A session
// waits for them when it closes, so that none writes to the state folder afterwards.
type Tasks struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// Go starts f, which must return once the session's life has ended.
func (t *Tasks) Go(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		go f() // it finds the session closed, but its caller may wait for it
	} else {
		t.running.Go(f)
	}
}

// Wait returns when all that were started before it have returned.
func (t *Tasks) Wait() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.running.Wait()
}
