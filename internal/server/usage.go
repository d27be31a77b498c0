package server

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/mitten/mitten/internal/store"
)

const (
	// reportEvery is how often replicas tell each other what their users have in use. No request waits for that.
	reportEvery = time.Second
	// followFor is how long after a user's last request here the replica still follows what they do on others.
	followFor = time.Minute
)

// shareQuotas keeps each user's limits here at this replica's share of their quotas.
func (s *Server) shareQuotas() {
	if s.Meter == nil {
		return
	}
	active := map[*user]time.Time{}
	for last := time.Now(); ; {
		select {
		case <-time.After(reportEvery):
		case <-s.draining.Done():
			return
		}
		now := time.Now()
		// Every request reports a broken database. Meanwhile the shares stay as they are.
		_ = s.exchangeUsage(active, now, now.Sub(last))
		last = now
	}
}

// exchangeUsage is one round. active has when each user that is followed last had something in use.
func (s *Server) exchangeUsage(active map[*user]time.Time, now time.Time, elapsed time.Duration) error {
	s.mu.Lock()
	users := slices.Collect(maps.Values(s.users))
	s.mu.Unlock()
	mine := map[string]store.Usage{}
	for _, u := range users {
		usage := u.usage(elapsed)
		if usage != (store.Usage{}) {
			active[u] = now
		}
		if since, followed := active[u]; followed && now.Sub(since) < followFor {
			mine[u.name] = usage
		} else if followed {
			delete(active, u)
			u.setShares(store.Usage{}, store.Usage{})
		}
	}
	if len(mine) > 0 {
		others, err := s.Meter.ExchangeUsage(s.draining, mine)
		if err != nil {
			return err
		}
		for u := range active {
			u.setShares(mine[u.name], others[u.name])
		}
	}
	return s.reportDisk(users)
}

// usage starts the counts of requests anew.
func (u *user) usage(elapsed time.Duration) store.Usage {
	perSecond := func(a *allowance) int { return int(math.Ceil(float64(a.asked.Swap(0)) / elapsed.Seconds())) }
	running, waiting := u.calls.count()
	return store.Usage{Running: running, Waiting: waiting, Agents: perSecond(&u.agents), People: perSecond(&u.people), Visitors: perSecond(&u.visitors)}
}

// setShares never goes below one, or a backlog on one replica would shut the user out of the others.
func (u *user) setShares(mine, others store.Usage) {
	q := u.server.quotas
	// A call cannot be taken back, so this replica's share opens only as those that run elsewhere end.
	running := min(share(q.ConcurrentCalls, mine.Running+mine.Waiting, others.Running+others.Waiting), q.ConcurrentCalls-others.Running)
	u.calls.resize(max(running, 1), max(q.QueuedCalls-others.Waiting, 1))
	u.agents.setRate(share(q.RequestsPerSecond, mine.Agents, others.Agents))
	u.people.setRate(share(q.RequestsPerSecond, mine.People, others.People))
	u.visitors.setRate(share(q.RequestsPerSecond, mine.Visitors, others.Visitors))
}

// share is what the others leave of a quota. When all together want more than that, it is in proportion to what each wants.
func share(quota, mine, others int) int {
	if mine+others <= quota {
		return quota - others
	}
	return int(float64(quota) * float64(mine) / float64(mine+others))
}

func (a *allowance) setRate(perSecond int) {
	perSecond = max(perSecond, 1)
	a.rate.SetLimit(rate.Limit(perSecond))
	a.rate.SetBurst(2 * perSecond)
}

// reportDisk sends the measures that have been taken since the last round.
func (s *Server) reportDisk(users []*user) error {
	sizes, sent := map[string]int64{}, map[*user]*map[string]int64{}
	for _, u := range users {
		if measure := u.disk.unreported.Load(); measure != nil {
			maps.Copy(sizes, *measure)
			sent[u] = measure
		}
	}
	if len(sizes) == 0 {
		return nil
	}
	if err := s.Meter.ReportDisk(s.draining, sizes); err != nil {
		return err
	}
	for u, measure := range sent {
		u.disk.unreported.CompareAndSwap(measure, nil)
	}
	return nil
}

// diskElsewhere leaves out the sessions that are about to be measured here, so that one which moves meanwhile counts once.
func (u *user) diskElsewhere(here []store.Session) (int64, error) {
	if u.server.Meter == nil {
		return 0, nil
	}
	ids := make([]string, len(here))
	for i, r := range here {
		ids[i] = r.ID
	}
	// History at rest cannot be trimmed to make room for files. As on a volume, up to the quota of it is not held against the user.
	return u.server.Meter.DiskElsewhere(context.Background(), u.name, ids, int64(u.server.quotas.Disk))
}

// noteSizes readies a measure for the next report. What the sessions share, which is the rest of total, goes with the oldest.
func (u *user) noteSizes(here []store.Session, sizes map[string]int64, total int64) {
	if u.server.Meter == nil {
		return
	}
	u.disk.measured.Store(time.Now().UnixNano())
	if len(here) > 0 {
		for _, size := range sizes {
			total -= size
		}
		sizes[here[0].ID] += total
		u.disk.unreported.Store(&sizes)
	}
}

// mayHaveFreed reports whether the user could have made room through another replica since the last measure.
func (u *user) mayHaveFreed() bool {
	return u.server.Meter != nil && time.Since(time.Unix(0, u.disk.measured.Load())) > reportEvery
}
