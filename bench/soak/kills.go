package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

// runKills is the part in which sessions use history, images, checkpoints and E2B's API, while faults strike at random.
func runKills(ctx context.Context, o settings) (err error) {
	image, err := buildImage(o.dir)
	if err != nil {
		return err
	}
	config := configFor(o, 0)
	delete(config, "mcp_servers")
	serve := config["serve"].(object)
	serve["e2b"], serve["images"], serve["quotas"].(object)["sessions"] = true, []string{image}, 4*o.lives+100
	l, err := startLoad(ctx, o, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(append(l.failures, err, l.server.stop())...) }()
	for _, u := range l.users {
		l.workers = append(l.workers, u.keeper)
	}

	// Each kind of session and each user comes once, so that what the server sets up on first use does not count as a leak.
	warm := max(4, o.users)
	if l.liveAll(ctx, image, 0, warm, func(int) odds { return odds{} }); len(l.failures) > 0 {
		return errors.New("it fails without any fault")
	}
	l.finish(ctx)
	// Without that, the first count would hold layers that are about to be freed.
	if out, err := l.server.command(ctx, "prune").CombinedOutput(); err != nil {
		return fmt.Errorf("mitten prune: %w: %s", err, out)
	}
	before, err := l.takeStock(ctx, "before")
	if err != nil {
		return err
	}

	clear(l.counts)
	began, used := time.Now(), l.server.cpuTime()
	l.liveAll(ctx, image, warm, o.lives, func(nth int) odds {
		// A restart frees all that a server has leaked, so the last one must do much work.
		if nth >= o.lives*4/5 {
			return odds{sandbox: 0.1, connection: 0.1}
		}
		const steps = 13
		return odds{sandbox: 0.1, connection: 0.1, server: float64(o.restarts) / float64(o.lives*4/5*steps)}
	})
	l.finish(ctx)
	fmt.Printf("%d sessions in %.0f s, with %.0f s of the servers' CPU: %d wrong (load average %s)\n",
		2*o.lives, time.Since(began).Seconds(), (l.server.cpuTime() - used).Seconds(), len(l.failures), loadAverage())
	l.printCounts()
	if len(l.failures) > 0 {
		return nil // their sessions are still open
	}
	return l.findLeaks(ctx, before)
}

// liveAll shares some lives among the users.
func (l *load) liveAll(ctx context.Context, image string, first, count int, oddsOf func(nth int) odds) {
	var next atomic.Int64
	var working sync.WaitGroup
	for i, w := range l.workers {
		working.Go(func() {
			for nth := i; nth < count && !l.hopeless(ctx); nth = len(l.workers) + int(next.Add(1)) - 1 {
				w.random, w.odds = rand.New(rand.NewPCG(l.seed, uint64(first+nth))), oddsOf(nth)
				if err := w.live(ctx, first+nth, image); err != nil {
					l.fail(ctx, err)
				}
			}
		})
	}
	working.Wait()
}

// finish checks each session that is still open once more, and closes it.
func (l *load) finish(ctx context.Context) {
	l.noteCgroups()
	var working sync.WaitGroup
	for _, w := range l.workers {
		working.Go(func() {
			w.odds.server = 0
			for _, s := range w.kept {
				if err := errors.Join(w.check(ctx, s, "all that was acknowledged"), w.checkMark(ctx, s, false), w.close(ctx, s)); err != nil {
					l.fail(ctx, fmt.Errorf("%s (%s): %w", s.mark, s.id, err))
				}
			}
			if err := w.retry(ctx, new(tracked), "close the rest", w.closeStrays); err != nil {
				l.fail(ctx, err)
			}
			w.kept = nil
			// The client may not take its connection for idle yet, and one that stays would count as a leak.
			defer w.cuts.begin()()
			w.cut()
		})
	}
	working.Wait()
}

// closeStrays closes the sessions whose reply a fault hid. There may be no others.
func (w *worker) closeStrays(ctx context.Context, _ bool) error {
	list, err := w.ListSessions(ctx, new(api.ListSessionsRequest))
	if len(list.GetSessions()) > w.strays {
		err = fmt.Errorf("%d sessions are left, and %d replies were lost", len(list.Sessions), w.strays)
	}
	for _, s := range list.GetSessions() {
		_, failed := w.CloseSession(ctx, &api.CloseSessionRequest{Session: s.Id})
		err = errors.Join(err, unless(true, connect.CodeNotFound, failed)) // the server may be taking it back itself
	}
	return err
}

// odds are those of each fault during one step.
type odds struct{ sandbox, connection, server float64 }

// cutting says whether a step's connection may be cut. A request can take effect after its client has
// gone, so the model can follow only one that has an id, or that does no harm when it comes late.
type cutting bool

const cuttable, uncut cutting = true, false

// An attempt must cope with an earlier one that a fault has cut short, if again is set.
type attempt func(ctx context.Context, again bool) error

// step is retry, with the chance of a fault at a random moment of the first attempt.
func (w *worker) step(ctx context.Context, s *tracked, name string, cut cutting, do attempt) error {
	lot, moment, id := w.random.Float64(), w.random.Float64(), s.id
	var strike func() error
	switch l := w.load; {
	case lot < w.odds.server:
		strike = func() error {
			l.count("kills of the server")
			return l.server.restart(ctx, l.noteCgroups)
		}
	case lot < w.odds.server+w.odds.sandbox && id != "":
		strike = func() error {
			defer s.kills.begin()()
			l.killSandbox(id)
			return nil
		}
	case lot > 1-w.odds.connection && cut == cuttable:
		strike = func() error {
			defer w.cuts.begin()()
			l.count("cut connections")
			w.cut()
			return nil
		}
	}
	w.load.count("steps")
	return w.retry(ctx, s, name, func(ctx context.Context, again bool) error {
		if again {
			return do(ctx, true)
		}
		var striking sync.WaitGroup
		defer striking.Wait()
		if usual := percentile(w.took[name], 50); strike != nil {
			striking.Go(func() {
				time.Sleep(time.Duration(moment * float64(usual)))
				if err := strike(); err != nil {
					w.load.fail(ctx, err)
				}
			})
		}
		defer w.timed(name)()
		return do(ctx, false)
	})
}

// killSandbox kills a session's PID 1, if it has one at the moment.
func (l *load) killSandbox(id string) {
	l.server.up.RLock()
	defer l.server.up.RUnlock()
	l.noteCgroups()
	if first, err := l.sandboxOf(id, false); err == nil && l.server.kill(first) == nil {
		l.count("kills of a session's PID 1")
	}
}

// retry makes attempts until one passes. Only a fault since the last that passed
// excuses a failure, and only a failure of the kind that the fault should cause.
func (w *worker) retry(ctx context.Context, s *tracked, name string, do attempt) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	if s.killed == nil {
		s.killed = s.kills.watch()
	}
	if w.cutOff == nil {
		w.cutOff, w.restarted = w.cuts.watch(), w.load.server.kills.watch()
	}
	const most = 20
	var earlier []string
	for n := 0; ; n++ {
		killed, cut, restarted := s.kills.watch(), w.cuts.watch(), w.load.server.kills.watch()
		err := do(ctx, n > 0)
		failure, _ := errors.AsType[*toolError](err)
		switch code := connect.CodeOf(err); {
		case err == nil:
			s.killed, w.cutOff, w.restarted = killed, cut, restarted
			return nil
		case n == most || ctx.Err() != nil:
			return fmt.Errorf("%s, after %d attempts: %w", name, n+1, err)
		case w.restarted() && (isLost(err) || code == connect.CodeAborted):
		case w.cutOff() && (isLost(err) || code == connect.CodeCanceled || failure != nil && failure.message == "the call was cancelled"):
		case s.killed() && (isClear(err) || code == connect.CodeUnavailable && !isLost(err)):
		default:
			return fmt.Errorf("%s, after the faults %q: %w", name, earlier, err)
		}
		earlier = append(earlier, err.Error())
		w.load.count("interrupted: " + name)
	}
}

// isLost reports whether err comes from the connection, and is no answer of the server's.
func isLost(err error) bool {
	_, is := errors.AsType[*connect.Error](err)
	return is && !connect.IsWireError(err)
}
