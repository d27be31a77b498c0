package server

import "github.com/mitten/mitten/internal/display/hint"

// keepWarm keeps microvm.warm guests booted for the server's own limits, until a shutdown begins.
func (s *Server) keepWarm() {
	o := s.Runtime.Sandbox().Options
	o.Pool.Keep(s.draining, o.MicroVM, o.State, s.Config.Policy.Limits, func(err error) {
		cause, fix := hint.Split(err)
		s.Logger.Warn("a warm guest is missing, so a session may boot its own", "error", cause, "hint", fix)
	})
}
