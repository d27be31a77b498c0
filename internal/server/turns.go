package server

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errQueueFull = errors.New("the queue is full")

// turns bounds a user's running calls. The others wait in order within their session, and
// the sessions take turns, so one with a long backlog delays another by one call at most.
type turns struct {
	mu                     sync.Mutex
	maxRunning, maxWaiting int
	running, waiting       int
	// backlogs has the sessions with a call that waits. The first is next.
	backlogs []*backlog
}

type backlog struct {
	session string
	// calls holds a channel for each, which is closed at its turn.
	calls []chan struct{}
}

// take waits for a turn. A call that has had one before is never refused, and goes before the rest of its session.
func (t *turns) take(ctx context.Context, session string, again bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running < t.maxRunning {
		t.running++
		return nil
	}
	if t.waiting >= t.maxWaiting && !again {
		return errQueueFull
	}
	b, turn := t.backlogOf(session), make(chan struct{})
	if again {
		b.calls = slices.Insert(b.calls, 0, turn)
	} else {
		b.calls = append(b.calls, turn)
	}
	t.waiting++

	t.mu.Unlock()
	select {
	case <-turn:
	case <-ctx.Done():
	}
	t.mu.Lock()

	if at := slices.Index(b.calls, turn); at >= 0 {
		t.waiting--
		if b.calls = slices.Delete(b.calls, at, at+1); len(b.calls) == 0 {
			t.backlogs = slices.DeleteFunc(t.backlogs, func(other *backlog) bool { return other == b })
		}
		return ctx.Err()
	}
	return nil
}

func (t *turns) backlogOf(session string) *backlog {
	for _, b := range t.backlogs {
		if b.session == session {
			return b
		}
	}
	b := &backlog{session: session}
	t.backlogs = append(t.backlogs, b)
	return b
}

// release hands a turn to the next call.
func (t *turns) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running--
	t.startWaiting()
}

// resize ends no call, however many run.
func (t *turns) resize(maxRunning, maxWaiting int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.maxRunning, t.maxWaiting = maxRunning, maxWaiting
	t.startWaiting()
}

func (t *turns) startWaiting() {
	for t.running < t.maxRunning && len(t.backlogs) > 0 {
		b := t.backlogs[0]
		close(b.calls[0])
		b.calls, t.backlogs = b.calls[1:], t.backlogs[1:]
		t.running, t.waiting = t.running+1, t.waiting-1
		if len(b.calls) > 0 {
			t.backlogs = append(t.backlogs, b)
		}
	}
}

func (t *turns) count() (running, waiting int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running, t.waiting
}
