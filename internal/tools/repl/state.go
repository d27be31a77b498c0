package repl

import "github.com/mitten/mitten/internal/session/scope"

// HasState reports whether a session has an interpreter, whose variables would go with its sandbox.
func HasState(s *scope.Scope) bool {
	stored, _ := s.Values.Load(contextsKey{})
	c, _ := stored.(*contexts)
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, slot := range c.slots {
		if slot.isLive() {
			return true
		}
	}
	return false
}

func (s *slot) isLive() bool {
	select {
	case s.turn <- struct{}{}:
		defer s.release()
	default:
		return true
	}
	if s.interpreter == nil {
		return false
	}
	select {
	case <-s.interpreter.done:
		return false
	default:
		return true
	}
}
