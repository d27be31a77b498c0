package session

import "time"

// MaxTimeout is the longest timeout that a call may ask for. Zero means any.
func (s *Session) MaxTimeout() time.Duration { return s.scope.Policy.MaxTimeout }
