package cluster

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
)

// A chaosStrike causes a fault, shows that it has happened, and takes its cause away. It restarts only what it stopped.
// release lets the call on the victim end.
type chaosStrike func(c *chaos, t *testing.T, victim *clustertest.Replica, release func())

var chaosFaults = []struct {
	name   string
	strike chaosStrike
}{
	{"a replica is killed", func(c *chaos, t *testing.T, victim *clustertest.Replica, release func()) {
		victim.Kill(t)
		release()
		c.awaitFailures(t)
		victim.Start(t)
	}},
	{"a replica is paused past its lease", func(c *chaos, t *testing.T, victim *clustertest.Replica, release func()) {
		c.pausePastLease(t, victim)
		before := c.marksFrom(victim)
		release()
		c.awaitFailures(t)
		if after := c.marksFrom(victim); after != before {
			t.Errorf("its sandboxes left %d marks after its lease had ended", after-before)
		}
		victim.Resume()
	}},
	{"a replica is drained", func(c *chaos, t *testing.T, victim *clustertest.Replica, release func()) {
		for {
			logged := len(victim.Log())
			c.beginDrain(t, victim)
			release()
			if err := victim.Wait(t); err == nil {
				break
			} else if !strings.Contains(victim.Log()[logged:], "the lease") { // which is short here, for a busy machine
				t.Fatalf("it ended with %v", err)
			}
			victim.Start(t)
		}
		c.awaitWrites(t, c.sessions) // without it
		victim.Start(t)
	}},
	{"a replica is killed while it hands its sessions over", func(c *chaos, t *testing.T, victim *clustertest.Replica, release func()) {
		c.beginDrain(t, victim)
		link := c.objects[victim]
		link.Stall()
		release()
		c.eventually(t, "an upload is held up", func() bool { return link.Held() > 0 || !victim.Running() })
		link.Resume() // so that the kill races it
		time.Sleep(time.Duration(c.random.IntN(30)) * time.Millisecond)
		victim.Kill(t)
		victim.Start(t)
	}},
	{"the database crashes during a drain", func(c *chaos, t *testing.T, victim *clustertest.Replica, release func()) {
		c.beginDrain(t, victim)
		release()
		time.Sleep(time.Duration(c.random.IntN(100)) * time.Millisecond) // to some step of the last hand-over
		c.postgres.Crash(t)
		c.awaitFailures(t)
		c.postgres.Start(t)
		t.Logf("it ended with %v", victim.Wait(t)) // it may give up, and keep its sessions
		victim.Start(t)
	}},
	{"the database crashes", func(c *chaos, t *testing.T, _ *clustertest.Replica, release func()) {
		c.postgres.Crash(t)
		release()
		c.awaitFailures(t)
		c.postgres.Start(t)
	}},
	{"the database is stopped for longer than a lease", func(c *chaos, t *testing.T, _ *clustertest.Replica, release func()) {
		var before []int
		for _, r := range c.Replicas {
			before = append(before, strings.Count(r.Log(), "lost the lease"))
		}
		c.postgres.Stop(t)
		release()
		c.awaitFailures(t)
		for i, r := range c.Replicas {
			c.eventually(t, r.Name+" has no lease", func() bool {
				log := r.Log()
				return strings.Count(log, "lost the lease") > before[i] || strings.LastIndex(log, "lost the lease") > strings.LastIndex(log, "took the lease")
			})
		}
		c.postgres.Start(t)
	}},
	{"the object store stalls", func(c *chaos, t *testing.T, _ *clustertest.Replica, release func()) {
		for _, link := range c.objects {
			link.Stall()
			defer link.Resume()
		}
		release()
		c.eventually(t, "a request is held up", func() bool {
			return slices.ContainsFunc(c.Replicas, func(r *clustertest.Replica) bool { return c.objects[r].Held() > 0 })
		})
		c.awaitWrites(t, c.busy()) // which need nothing from it
	}},
}

func (c *chaos) busy() []*chaosSession {
	return slices.DeleteFunc(slices.Clone(c.sessions), func(s *chaosSession) bool { return s.naps })
}

func (c *chaos) rowSays(t *testing.T, r *clustertest.Replica, condition string) bool {
	return clustertest.Query(t, c.Database, fmt.Sprintf("SELECT %s FROM replicas WHERE name = '%s'", condition, r.Name)) == "t"
}

func (c *chaos) pausePastLease(t *testing.T, r *clustertest.Replica) {
	r.Pause()
	c.eventually(t, "its lease has ended", func() bool { return c.rowSays(t, r, "expires < now()") })
	// So short a lease leaves them 0.6 s to end in, which a busy machine can take. They must end while it is paused.
	for _, p := range descendants(r.PID()) {
		if strings.Contains(p.command, c.witness+"/script") {
			c.eventually(t, "its sandboxes have ended", func() bool { return !p.runs() })
		}
	}
}

func (c *chaos) beginDrain(t *testing.T, r *clustertest.Replica) {
	r.Signal(syscall.SIGTERM)
	c.eventually(t, "it is leaving", func() bool { return !r.Running() || c.rowSays(t, r, "leaving") })
}

func (c *chaos) marksFrom(r *clustertest.Replica) (count int) {
	for _, s := range c.sessions {
		for _, mark := range s.marks() {
			if c.replicaOf(mark.sandbox) == r {
				count++
			}
		}
	}
	return count
}

// forget gives a paused replica's sessions to the others, and then lets it go on, with its files and all that it was doing.
func (c *chaos) forget(t *testing.T, victim *clustertest.Replica, release func()) {
	c.pausePastLease(t, victim)
	owned := clustertest.Query(t, c.Database, fmt.Sprintf("SELECT id FROM sessions WHERE owner = '%s' AND away = ''", victim.Name))
	if owned == "" {
		t.Error("it has no session")
	}
	c.Run(t, "replicas", "forget", victim.Name)
	c.awaitWrites(t, c.sessions)
	for _, s := range c.sessions {
		s.mu.Lock()
		// Only a session whose client was told may have lost writes.
		told := strings.Contains(strings.Join(s.notices, "\n"), "volume")
		if lost := strings.Contains(owned, s.id); told != lost {
			t.Errorf("%s lost its volume: %v, but its notices were %q", s, lost, slices.Compact(s.notices))
		} else if lost {
			c.forgiven += len(s.acked)
			s.acked = nil
		}
		s.mu.Unlock()
	}
	release()
	victim.Resume()
}
