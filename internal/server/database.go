package server

import "time"

// pruneEvery is how often a replica looks for audit chains that no call prunes.
const pruneEvery = time.Hour

// watchDatabase does what a database that is shared with other machines needs of each.
func (s *Server) watchDatabase() {
	s.work.Go(func() { s.DB.WatchApprovals(s.draining, s.approvals.ring) })
	if s.Ownership == nil {
		return
	}
	// Only this replica can tell that the calls which waited here have gone, and until then the others list them.
	if err := s.queue.Sweep(s.draining); err != nil {
		s.Logger.Error("cannot record the calls that were waiting when Mitten stopped", "error", err)
	}
	for {
		if err := s.trail.PruneOld(s.draining); err != nil && s.draining.Err() == nil {
			s.Logger.Error("cannot prune the audit trail", "error", err)
		}
		select {
		case <-time.After(pruneEvery):
		case <-s.draining.Done():
			return
		}
	}
}
