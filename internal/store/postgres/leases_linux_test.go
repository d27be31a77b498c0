package postgres_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/internal/store/postgres"
)

// A leased is a replica's connection, with a lease that only the test ends.
type leased struct {
	*postgres.DB
	self store.Replica
}

func takeLease(t *testing.T, url, name string) leased {
	t.Helper()
	l := leased{connect(t, postgres.Options{URL: url, Replica: name}), store.Replica{Name: name, Volume: "volume of " + name, Key: []byte(name)}}
	var err error
	l.self.Fence, _, err = l.AcquireLease(t.Context(), l.self, time.Hour, "proof", false)
	succeed(t, err)
	l.FenceWith(name, l.self.Fence)
	return l
}

func (l leased) add(t *testing.T, id string) store.Session {
	t.Helper()
	s := store.Session{ID: id, User: "ada", Created: time.Now(), Owner: l.self.Name, Fence: 1}
	succeed(t, l.AddSession(t.Context(), s, 100))
	return s
}

func (l leased) expect(t *testing.T, id, owner string, fence int64, away string) store.Session {
	t.Helper()
	s, err := l.SessionByID(t.Context(), id)
	if err != nil || s.Owner != owner || s.Fence != fence || s.Away != away {
		t.Fatalf("%s has owner %q, fence %d and away %q (%v); want %q, %d and %q", id, s.Owner, s.Fence, s.Away, err, owner, fence, away)
	}
	return s
}

func TestLeases(t *testing.T) {
	url, ctx := clustertest.Database(t), t.Context()
	peer := takeLease(t, url, "peer")

	t.Run("only an owner with a lease writes", func(t *testing.T) {
		writes := map[string]func(leased, store.Session) error{
			"begin": func(l leased, s store.Session) error {
				_, err := l.BeginRequest(ctx, store.Request{Session: s.ID, ID: "id"})
				return err
			},
			"record": func(l leased, s store.Session) error {
				return audit.New(l.DB, audit.Retention{}).Begin(ctx, &audit.Record{ID: s.ID, User: s.User, Session: s.ID, Tool: "system:shell", Time: time.Now()})
			},
			"update":  func(l leased, s store.Session) error { return l.UpdateSession(ctx, s) },
			"arrive":  func(l leased, s store.Session) error { return l.SessionArrived(ctx, s) },
			"release": func(l leased, s store.Session) error { return l.ReleaseSession(ctx, s) },
			"remove":  func(l leased, s store.Session) error { return l.RemoveSession(ctx, s.ID) },
		}
		for name, write := range writes {
			old := takeLease(t, url, name)
			s := old.add(t, name)
			fenced := func(who string, l leased) {
				if err := write(l, s); !errors.Is(err, store.ErrFenced) {
					t.Errorf("%s, by %s: %v", name, who, err)
				}
			}
			fenced("another replica", peer)
			succeed(t, old.EndLease(ctx, old.self))
			fenced("an owner whose lease has ended", old)
			if _, err := old.RenewLease(ctx, old.self, time.Hour); !errors.Is(err, store.ErrFenced) {
				t.Errorf("renewing a lease that has ended: %v", err)
			}
			next := takeLease(t, url, name)
			fenced("the process before the present one", old)
			succeed(t, write(next, s))
		}
	})

	t.Run("a name and a volume have one holder", func(t *testing.T) {
		l := takeLease(t, url, "one")
		l.add(t, "kept")
		twin := l.self
		twin.Key = []byte("another process")
		for _, try := range []struct {
			proof string
			use   bool
		}{{"a copy's", true}, {"", true}, {"proof", false}} {
			if _, _, err := l.AcquireLease(ctx, twin, time.Hour, try.proof, try.use); !errors.As(err, new(*postgres.HeldError)) {
				t.Errorf("with %+v: %v", try, err)
			}
		}
		fence, lost, err := l.AcquireLease(ctx, twin, time.Hour, "proof", true)
		if err != nil || fence <= l.self.Fence || lost != 0 {
			t.Errorf("after a crash: fence %d, once %d; lost %d; %v", fence, l.self.Fence, lost, err)
		}
		l.expect(t, "kept", "one", 1, "")
		twin.Fence = fence
		succeed(t, l.EndLease(ctx, twin))

		renamed := twin
		renamed.Name = "two"
		if _, _, err := l.AcquireLease(ctx, renamed, time.Hour, "", false); err == nil {
			t.Error("one volume got two names")
		}
		twin.Volume = "another"
		if _, lost, err := l.AcquireLease(ctx, twin, time.Hour, "", false); err != nil || lost != 1 {
			t.Errorf("with another volume: lost %d, %v", lost, err)
		}
		l.expect(t, "kept", "", 2, store.AwayLost)
	})

	t.Run("a process that was replaced never takes its name back", func(t *testing.T) {
		old := takeLease(t, url, "replaced")
		succeed(t, old.EndLease(ctx, old.self))
		next := leased{connect(t, postgres.Options{URL: url}), store.Replica{Name: "replaced", Volume: "its next volume", Key: []byte("next")}}
		var err error
		next.self.Fence, _, err = next.AcquireLease(ctx, next.self, time.Hour, "", true)
		succeed(t, err)
		next.add(t, "newer")
		succeed(t, next.EndLease(ctx, next.self))
		if _, _, err := old.AcquireLease(ctx, old.self, time.Hour, "proof", false); err == nil {
			t.Error("it got a lease")
		}
		next.expect(t, "newer", "replaced", 1, "")
		_, _, err = next.AcquireLease(ctx, next.self, time.Hour, "", false)
		succeed(t, err)
	})

	t.Run("a copy that comes late replaces no later one", func(t *testing.T) {
		l, link := takeLease(t, url, "saving"), clustertest.NewLink(t, url)
		s, slow := l.add(t, "saved"), connect(t, postgres.Options{URL: link.URL})
		slow.FenceWith(l.self.Name, l.self.Fence)
		succeed(t, slow.SetCopy(ctx, s, "first", nil))
		link.Stall()
		var late sync.WaitGroup
		late.Go(func() { _ = slow.SetCopy(ctx, s, "late", nil) }) // the copy below judges
		clustertest.Eventually(t, func() error {
			if link.Held() == 0 {
				return errors.New("it has yet to be sent")
			}
			return nil
		})
		succeed(t, l.SetCopy(ctx, s, "newest", nil))
		link.Resume()
		late.Wait()
		if got, err := l.NewestCopy(ctx, s, false); got.Checkpoint != "newest" {
			t.Errorf("the copy is %q: %v", got.Checkpoint, err)
		}
		succeed(t, l.ReleaseSession(ctx, s))
		succeed(t, l.ClaimSession(ctx, s.ID))
		if err := l.SetCopy(ctx, s, "from its earlier stay", nil); !errors.Is(err, store.ErrFenced) {
			t.Errorf("a copy from its earlier stay: %v", err)
		}
	})

	t.Run("a session moves only while its files are away", func(t *testing.T) {
		l := takeLease(t, url, "first")
		s := l.add(t, "moving")
		succeed(t, l.ReleaseSession(ctx, s))
		succeed(t, l.ClaimSession(ctx, s.ID))
		succeed(t, peer.ClaimSession(ctx, s.ID))
		claimed := l.expect(t, s.ID, "first", 3, store.AwayMoved)
		if err := l.ReleaseSession(ctx, s); !errors.Is(err, store.ErrFenced) {
			t.Errorf("a release from its earlier stay: %v", err)
		}
		succeed(t, l.SessionArrived(ctx, claimed))
		succeed(t, l.ReleaseSession(ctx, l.add(t, "on its way")))
		succeed(t, l.ClaimSession(ctx, "on its way"))
		if _, err := peer.ForgetReplica(ctx, "first"); !errors.As(err, new(*postgres.HeldError)) {
			t.Errorf("forgetting a live replica: %v", err)
		}

		succeed(t, l.EndLease(ctx, l.self))
		succeed(t, peer.ClaimSession(ctx, s.ID))
		succeed(t, peer.ClaimSession(ctx, "on its way"))
		l.expect(t, s.ID, "first", 3, "")
		l.expect(t, "on its way", "peer", 4, store.AwayMoved)
		if lost, err := peer.ForgetReplica(ctx, "first"); err != nil || lost != 1 {
			t.Errorf("forgetting: lost %d, %v", lost, err)
		}
		l.expect(t, s.ID, "", 4, store.AwayLost)
	})

	t.Run("of many claims one wins", func(t *testing.T) {
		l := takeLease(t, url, "rival")
		succeed(t, l.ReleaseSession(ctx, l.add(t, "wanted")))
		var all sync.WaitGroup
		for _, one := range slices.Repeat([]leased{l, peer}, 8) {
			all.Go(func() {
				if err := one.ClaimSession(ctx, "wanted"); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if s, err := l.SessionByID(ctx, "wanted"); err != nil || s.Fence != 3 || s.Owner == "" {
			t.Errorf("owner %q, fence %d, %v", s.Owner, s.Fence, err)
		}
	})
}
