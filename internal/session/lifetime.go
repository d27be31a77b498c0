package session

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

// Done is closed when the session ends: by Close, or at its idle time or maximum age.
func (s *Session) Done() <-chan struct{} { return s.life.Done() }

// Hold keeps the session from being idle until release is called, as a call does until it returns.
func (s *Session) Hold() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held, s.lastUsed = s.held-1, time.Now()
	}
}

// watchLifetime closes the session when it has been idle, or has lived, for as long as it may.
func (s *Session) watchLifetime(idle, maxAge time.Duration) {
	if idle == 0 && maxAge == 0 {
		return
	}
	opened := time.Now()
	s.lastUsed = opened
	go func() {
		for {
			pause, why := s.remaining(idle, maxAge, opened)
			if pause <= 0 {
				s.scope.Logger.Warn("closing the session, which " + why)
				_ = s.Close() // its owner's own Close reports a failure
				return
			}
			select {
			case <-time.After(pause):
			case <-s.life.Done():
				return
			}
		}
	}()
}

// remaining returns how long the session may yet last. If that is over, it refuses all further calls.
func (s *Session) remaining(idle, maxAge time.Duration, opened time.Time) (left time.Duration, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	left, why = idle, fmt.Sprintf("was idle for %v (session.idle_timeout)", idle)
	if s.active+s.held == 0 {
		left -= time.Since(s.lastUsed)
	}
	if rest := maxAge - time.Since(opened); maxAge > 0 && (idle == 0 || rest < left) {
		left, why = rest, fmt.Sprintf("reached its maximum age of %v (session.max_age)", maxAge)
	}
	if left <= 0 {
		s.expired = why
		s.end(tool.Errorf(tool.Unavailable, "the session is closed: it %s", why))
	}
	return left, why
}

// addLeft tells of what a tool with a sandbox of its own left running. Such a
// tool's output is its own, so the list joins it only where it fits.
func addLeft(r *tool.Result, left []jobs.Left) {
	if len(left) == 0 {
		return
	}
	text := r.Rendered
	if text == "" {
		text = string(r.Output)
	}
	for _, l := range left {
		text += "\n[" + l.String() + "]"
	}
	r.Rendered = text
	fields := map[string]json.RawMessage{}
	if r.Output != nil && json.Unmarshal(r.Output, &fields) != nil || fields == nil || fields["left_running"] != nil {
		return
	}
	fields["left_running"], _ = yamlfile.JSON(left) // plain data always encodes
	r.Output, _ = yamlfile.JSON(fields)
}
