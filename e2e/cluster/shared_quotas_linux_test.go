package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// occupy starts calls that run until they are ended.
func (s seat) occupy(calls int) (end func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	for range calls {
		go s.CallTool(ctx, shellCall(s.session, "sleep 600")) //nolint:errcheck // it can only be cancelled
	}
	return cancel
}

func TestQuotasBindAcrossReplicas(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{Replicas: 2, Config: `
serve: {quotas: {concurrent_calls: 4, requests_per_second: 50, disk: 10MiB}}
shell: {unlisted: allow}
policy: {timeout: 10m, max_timeout: 10m}
`})
	query := func(t *testing.T, sql string, args ...any) func() string {
		return func() string { return clustertest.Query(t, c.Database, fmt.Sprintf(sql, args...)) }
	}
	// A report counts for 5 s, and a busy machine can hold the next up for longer.
	query(t, `CREATE FUNCTION lasting() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.reported = now() + '1h'; RETURN NEW; END $$;
		CREATE TRIGGER lasting BEFORE INSERT ON usage FOR EACH ROW EXECUTE FUNCTION lasting()`)()
	const write = "head -c 6M /dev/zero > big"
	// A replica may learn only during this call that the user is over the quota.
	remove := func(s seat) {
		s.t.Helper()
		s.want(s.try("fs:delete", map[string]any{"path": "big"}), "ok: ")
	}
	// overQuota waits until a replica that has only this write has learnt of another's.
	overQuota := func(s seat) {
		s.t.Helper()
		s.sh(write) // it may be stopped
		s.await("over the disk quota", func() string { return s.sh("true") })
		remove(s)
		s.await("ok: ", func() string { return s.sh("true") })
	}

	// They wait for reports most of the time, so they run together whatever -parallel says.
	var all sync.WaitGroup
	together := func(name string, test func(*testing.T)) { all.Go(func() { t.Run(name, test) }) }

	together("calls", func(t *testing.T) {
		a, b, _ := seats(t, c, "cal")
		usage := query(t, "SELECT string_agg(running || '+' || waiting, ' ' ORDER BY replica) FROM usage WHERE username = 'cal'")
		b.occupy(1)
		end := a.occupy(3)
		a.await("3+0 1+0", usage)
		for range 2 { // the second report shows that the answer to the first has been applied
			since := query(t, "SELECT now() + '1h'")()
			a.await("t", query(t, "SELECT reported > '%s' FROM usage WHERE username = 'cal' AND replica = 'replica-1'", since))
		}
		b.occupy(3)
		a.await("3+0 1+3", usage)
		end()
		a.await("4+0", usage)
	})

	together("requests", func(t *testing.T) {
		a, b, _ := seats(t, c, "ray")
		_, other, _ := seats(t, c, "quiet")
		identify := func(s seat) string { return fmt.Sprint(s.GetIdentity(t.Context(), &api.GetIdentityRequest{})) }
		flood, stop := context.WithCancel(t.Context())
		defer stop()
		// 200 a second, also when each takes long.
		ticks := time.Tick(5 * time.Millisecond)
		for range 100 {
			go func() {
				for <-ticks; flood.Err() == nil; <-ticks {
					identify(a)
				}
			}()
		}
		// Each of these two asks at most 20 times a second.
		b.await("requests a second", func() string {
			other.want(identify(other), "approver")
			return identify(b)
		})
	})

	together("disk", func(t *testing.T) {
		a, b, _ := seats(t, c, "dee")
		a.want(a.sh(write), "ok: ")
		overQuota(b)
		remove(a)
		a.await("t", query(t, "SELECT bytes < 1e6 FROM session_sizes WHERE session = '%s'", a.session))
		b.await("ok: ", func() string { return b.sh(write) })
	})

	together("a checkpoint", func(t *testing.T) {
		a, b, _ := seats(t, c, "che")
		a.want(a.sh("head -c 4500K /dev/zero > part"), "ok: ")
		a.ok(a.CreateCheckpoint(t.Context(), &api.CreateCheckpointRequest{Session: a.session}))
		a.ok(a.CloseSession(t.Context(), &api.CloseSessionRequest{Session: a.session}))
		overQuota(b)
	})

	together("a revoked token", func(t *testing.T) {
		a, b, token := seats(t, c, "rev")
		other, _, _ := seats(t, c, "stays")
		start := func(s seat) sleeper {
			seconds := fmt.Sprint(1_000_000 + rand.N(1_000_000_000))
			s.want(s.try("process:start", map[string]any{"command": "sleep " + seconds}), "ok: ")
			return sleeper(seconds)
		}
		first, second, spared := start(a), start(b), start(other)
		ended := make(chan string, 2)
		for _, session := range []string{a.session, b.session} { // the second is forwarded
			go func() { ended <- a.say(shellCall(session, "sleep 600")) }()
		}
		a.await("2", query(t, "SELECT sum(running) FROM usage WHERE username = 'rev'"))
		until(t, "all run", func() bool { return first.runs() && second.runs() && spared.runs() })
		c.Run(t, "token", "revoke", token)
		revoked := time.Now()
		b.want(b.sh("true"), "revoked")
		for range 2 { // whichever is seen first: that its token has ended, or that its user has none left
			if got := <-ended; !strings.Contains(got, "revoked") && !strings.Contains(got, "the session is closed") {
				t.Errorf("a call gave %s", got)
			}
		}
		t.Logf("the calls had ended after %v", time.Since(revoked))
		until(t, "both processes end", func() bool { return !first.runs() && !second.runs() })
		t.Logf("the processes had ended after %v", time.Since(revoked))
		if !spared.runs() {
			t.Error("another user's process was ended")
		}
	})

	resting, staying, _ := seats(t, c, "res")
	resting.want(resting.sh(write), "ok: ")
	resting.want(resting.sh("rm big"), "ok: ") // its history, which must not count, now has as much as its files
	resting.want(resting.sh(write), "ok: ")
	all.Wait()

	t.Run("a resting session counts, and once when it wakes", func(t *testing.T) {
		c.Replicas[0].Drain(t)
		s := seat{staying.Client, t, staying.session}
		overQuota(s)
		s.session = resting.session
		s.want(s.sh("head -c 1M big > more; sleep 1.2; wc -c < more"), "ok: ", "1048576")
	})
}
