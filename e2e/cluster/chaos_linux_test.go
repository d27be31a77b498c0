package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// TestFaultsUnderLoad does each of chaosFaults once, in a shuffled order, while three users write through random replicas.
// MITTEN_TEST_ROUNDS repeats them. MITTEN_TEST_SEED changes the order, the victims and the calls, though not their timing.
func TestFaultsUnderLoad(t *testing.T) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("MITTEN_TEST_ROUNDS"), "1"))
	seed, badSeed := strconv.ParseUint(cmp.Or(os.Getenv("MITTEN_TEST_SEED"), "1"), 10, 64)
	if err := errors.Join(err, badSeed); err != nil {
		t.Fatal(err)
	}
	c := startChaos(t, seed)
	c.awaitService(t)
	for range rounds {
		for _, i := range c.random.Perm(len(chaosFaults)) {
			c.suffer(t, chaosFaults[i].name, chaosFaults[i].strike)
		}
	}
	c.eventually(t, "a user was refused another's session", func() bool { return c.turnedAway.Load() > 0 })
	c.eventually(t, "a session has rested", func() bool { return c.woken.Load() > 0 })
	t.Run("the evidence", c.judge)

	// This comes last, since it is the one fault that is allowed to lose writes.
	c.suffer(t, "a paused replica is forgotten", (*chaos).forget)
	t.Run("the evidence after that", c.judge)

	clustertest.Query(t, c.Database, `UPDATE audit SET body = replace(body, 'ada.work0.1', 'ada.work0.2') WHERE body LIKE '%ada.work0.1%'`)
	if out, err := c.Command(t, "audit", "verify").CombinedOutput(); err == nil {
		t.Errorf("a changed audit trail verifies: %s", out)
	}
	c.report()
}

// chaos is a cluster under load.
type chaos struct {
	*clustertest.Cluster
	t        *testing.T
	postgres *clustertest.Postgres
	objects  map[*clustertest.Replica]*clustertest.Link
	random   *rand.Rand
	// witness is a host folder in which every sandbox may write.
	witness  string
	sessions []*chaosSession
	load     context.Context
	workers  sync.WaitGroup
	// forgiven counts the acknowledged writes of sessions from before they lost their volume.
	forgiven int

	answered                    [3]atomic.Int64 // calls that succeeded, by the replica that was asked
	failures, turnedAway, woken atomic.Int64
	failuresByKind              sync.Map
}

func startChaos(t *testing.T, seed uint64) *chaos {
	c := &chaos{t: t, postgres: clustertest.NewPostgres(t), objects: map[*clustertest.Replica]*clustertest.Link{}, random: rand.New(rand.NewPCG(seed, 0))}
	c.Cluster = clustertest.New(t, clustertest.Options{
		Database: c.postgres.Database(t),
		Settings: []string{"lease: 3s", "rest_after: 1s"},
		Config:   `policy: {env_passthrough: [REPLICA], write_paths: ["${WITNESS:-/nowhere}"]}`,
	})
	c.witness = c.Dir + "/witness"
	if err := errors.Join(os.Mkdir(c.witness, 0o755), os.WriteFile(c.witness+"/script", []byte(chaosScript), 0o644)); err != nil {
		t.Fatal(err)
	}
	for range c.answered {
		r := c.Add()
		c.objects[r] = clustertest.NewLink(t, c.Objects)
		r.Env = []string{"WITNESS=" + c.witness, "OBJECTS=" + c.objects[r].URL}
		r.Start(t)
	}

	// Users have sessions of the same names, and those have calls of the same ids.
	for u, user := range []string{"ada", "bob", "cyd"} {
		token := c.Token(t, user, "agent")
		for n, name := range []string{"work0", "work1", "naps"} {
			s := &chaosSession{chaos: c, user: user, name: name, naps: name == "naps", random: rand.New(rand.NewPCG(seed, uint64(1+len(c.sessions))))}
			for _, r := range c.Replicas {
				s.clients = append(s.clients, r.Client(token))
			}
			// A busy machine can cost so short a lease at any moment, even once the session has its row.
			clustertest.Eventually(t, func() error {
				client := s.clients[(u+n)%len(s.clients)]
				_, unmade := client.CreateSession(t.Context(), &api.CreateSessionRequest{Name: name})
				found, err := client.GetSession(t.Context(), &api.GetSessionRequest{Session: name})
				if err != nil {
					return errors.Join(unmade, err)
				}
				s.id = found.Session.Id
				return nil
			})
			c.sessions = append(c.sessions, s)
		}
	}
	c.load = t.Context()
	t.Cleanup(c.workers.Wait)
	for _, s := range c.sessions {
		c.workers.Go(func() { s.work(c.load) })
	}
	return c
}

// suffer strikes while a call is under way on the victim. That call has taken effect, and waits to end until the fault releases it.
func (c *chaos) suffer(t *testing.T, name string, strike chaosStrike) {
	survived := t.Run(name, func(t *testing.T) {
		busy := c.busy()
		victim, release, ended := busy[c.random.IntN(len(busy))].hold(t)
		t.Logf("a call waits on %s", victim.Name)
		strike(c, t, victim, release)
		c.awaitService(t)
		c.eventually(t, "the call that was under way has an outcome", ended)
		for range 5 { // so that the next fault has fresh writes to lose
			c.awaitWrites(t, c.busy())
		}
	})
	if !survived {
		t.FailNow()
	}
}

func (s *chaosSession) hold(t *testing.T) (where *clustertest.Replica, release func(), ended func() bool) {
	var done *atomic.Bool
	var word string
	s.eventually(t, "a call has started", func() bool {
		if done == nil || done.Load() {
			var id string
			id, word = s.next()
			this, word := new(atomic.Bool), word
			done = this
			s.workers.Go(func() {
				defer this.Store(true)
				s.write(s.load, "hold", id, word)
			})
		}
		for _, mark := range s.marks() {
			if mark.word == word {
				where = s.replicaOf(mark.sandbox)
			}
		}
		return where != nil
	})
	return where, func() {
		if err := os.WriteFile(fmt.Sprintf("%s/%s.go", s.witness, word), nil, 0o644); err != nil {
			t.Error(err)
		}
	}, done.Load
}

func (c *chaos) replicaOf(sandbox string) *clustertest.Replica {
	return c.Replicas[slices.IndexFunc(c.Replicas, func(r *clustertest.Replica) bool { return strings.HasPrefix(sandbox, r.Name+"/") })]
}

// awaitService waits until every replica has answered again, every session has taken new writes, and the heartbeats run.
func (c *chaos) awaitService(t *testing.T) {
	var answered [len(c.answered)]int64
	for i := range answered {
		answered[i] = c.answered[i].Load()
	}
	c.awaitWrites(t, c.sessions)
	for i, r := range c.Replicas {
		c.eventually(t, r.Name+" answers", func() bool { return c.answered[i].Load() > answered[i] })
	}
	for _, s := range c.sessions {
		c.eventually(t, s.String()+" has a heartbeat", func() bool {
			sandbox, _ := s.progress()
			return s.naps || slices.Contains(s.marks(), chaosMark{sandbox, "beat"})
		})
	}
}

// awaitWrites waits for a write in each session that was first sent after now.
func (c *chaos) awaitWrites(t *testing.T, sessions []*chaosSession) {
	var last []int64
	for _, s := range sessions {
		last = append(last, s.calls.Load())
		s.wanted.Store(last[len(last)-1])
	}
	for i, s := range sessions {
		c.eventually(t, s.String()+" takes a write", func() bool {
			_, newest := s.progress()
			return newest > last[i]
		})
	}
}

// awaitFailures shows that a fault has hit the load.
func (c *chaos) awaitFailures(t *testing.T) {
	before := c.failures.Load()
	c.eventually(t, "the fault has cost ten tries", func() bool { return c.failures.Load() >= before+10 })
}

func (c *chaos) eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	began := time.Now()
	clustertest.Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("still waiting until %s", what)
		}
		return nil
	})
	if took := time.Since(began); took > 2*time.Second {
		t.Logf("%.1f s until %s", took.Seconds(), what)
	}
}

func (c *chaos) report() {
	acked, sandboxes := c.forgiven, map[string]bool{}
	for _, s := range c.sessions {
		s.mu.Lock()
		acked += len(s.acked)
		s.mu.Unlock()
		for _, mark := range s.marks() {
			sandboxes[mark.sandbox] = true
		}
	}
	c.t.Logf("%d acknowledged writes, in %d sandboxes of %d sessions, which woke %d times", acked, len(sandboxes), len(c.sessions), c.woken.Load())
	for kind, count := range c.failuresByKind.Range {
		c.t.Logf("%d tries with %s", count.(*atomic.Int64).Load(), kind)
	}
}
