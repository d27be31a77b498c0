package server

import (
	"time"

	"github.com/mitten/mitten/internal/server/token"
)

// watchTokens ends what outlives a request, once its user has no token left.
// It has to look, since mitten token revoke is another process.
func (s *Server) watchTokens() {
	revoked := map[string]bool{}
	for {
		// Sessions first: one that a new token opens meanwhile must not be judged by the older list.
		running := s.inUse(func(one *userSession) bool { return one.owned() != nil })
		var users []string
		for _, one := range running {
			users = append(users, one.user.name)
		}
		// Every request reports a broken database.
		if tokens, err := s.Own.TokensToWatch(s.draining, users); err == nil {
			holders, seen := map[string]bool{}, revoked
			revoked = map[string]bool{}
			for _, t := range tokens {
				if t.Role != token.Metrics && token.Holds(t) == nil {
					holders[t.User] = true
				} else if t.Revoked {
					revoked[t.ID] = true
					if !seen[t.ID] { // whoever held it may have taken a link
						s.ports.withdrawLinks(s.user(t.User))
					}
				}
			}
			for _, one := range running {
				if !holders[one.user.name] {
					s.Logger.Info("ending the processes of a user who has no token left", "user", one.user.name, "session", one.record.ID)
					s.work.Go(func() { s.interrupt(func(other *userSession) bool { return other == one }) })
				}
			}
		}
		select {
		case <-time.After(recheckEvery):
		case <-s.draining.Done():
			return
		}
	}
}
