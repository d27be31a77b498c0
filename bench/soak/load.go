package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/server/api"
)

// load is the part with many sessions and clients.
type load struct {
	settings
	server   *server
	echoPort int
	users    []*user
	// workers make the mixed calls. all also holds those that open sessions and cause faults.
	workers, all []*worker
	made         atomic.Int64
	began        time.Time
	// mounts remembers each sandbox's mounts, by its PID 1.
	mounts    map[int]string
	searching sync.Mutex

	mu       sync.Mutex
	failures []error
	counts   map[string]int
	cgroups  map[string]bool
}

type user struct {
	number int
	token  string
	keeper *worker
	// One session in ten is also equipped: it keeps an MCP server and a REPL running.
	sessions, equipped []*session
}

type session struct {
	id, workspace string
	kills         disturbance
}

// maxFailures ends a run that has nothing more to tell.
const maxFailures = 20

// startLoad starts a server, and makes its users.
func startLoad(ctx context.Context, o settings, config object) (_ *load, err error) {
	l := &load{settings: o, server: new(server), mounts: map[int]string{}, counts: map[string]int{}, cgroups: map[string]bool{}}
	if err := l.server.start(ctx, o, config); err != nil {
		return nil, err
	}
	for i := range o.users {
		u := &user{number: i}
		if u.token, err = l.server.token(ctx, fmt.Sprint("user-", i), "agent"); err != nil {
			return nil, errors.Join(err, l.server.stop())
		}
		u.keeper, l.users = l.newWorker(u), append(l.users, u)
	}
	return l, nil
}

func runLoad(ctx context.Context, o settings) (err error) {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer echo.Close()
	go serveEcho(echo)
	config := configFor(o, 1)
	config["policy"].(object)["network"] = []string{echo.Addr().String()}
	l, err := startLoad(ctx, o, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(append(l.failures, err, l.server.stop())...) }()
	l.echoPort = echo.Addr().(*net.TCPAddr).Port

	if err := l.warmUp(ctx); err != nil {
		return err
	}
	before, err := l.takeStock(ctx, "before")
	if err != nil {
		return err
	}
	if err := l.openSessions(ctx); err != nil {
		return err
	}
	l.mixCalls(ctx)
	if _, err := l.takeStock(ctx, "all live"); err != nil {
		return err
	}
	l.rest(ctx)
	if err := l.closeSessions(ctx); err != nil {
		return err
	}
	return l.findLeaks(ctx, before)
}

func serveEcho(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // the caller checks what comes back
		}()
	}
}

func (l *load) newWorker(u *user) *worker {
	n := len(l.all)
	w := &worker{client: newClient(l.server, u.token), load: l, number: n, user: u, random: rand.New(rand.NewPCG(l.seed, uint64(n))), took: map[string][]time.Duration{}}
	l.all = append(l.all, w)
	return w
}

func (l *load) fail(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return // the run was interrupted
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failures = append(l.failures, err)
}

func (l *load) count(what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[what]++
}

func (l *load) hopeless(ctx context.Context) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.failures) >= maxFailures || ctx.Err() != nil
}

func (l *load) through(ctx context.Context) bool {
	return l.made.Load() >= int64(l.calls) || time.Since(l.began) > l.span || l.hopeless(ctx)
}

// open makes a session, and starts its sandbox with a first call.
func (u *user) open(ctx context.Context) error {
	created, err := u.keeper.CreateSession(ctx, new(api.CreateSessionRequest))
	if err != nil {
		return err
	}
	s := &session{id: created.Session.Id, workspace: created.Session.Workspace}
	u.sessions = append(u.sessions, s)
	var lines strings.Builder
	for n := range ownLines {
		lines.WriteString(ownLine(s, n+1))
	}
	_, err = u.keeper.do(ctx, s, "fs:write_file", object{"path": "lines", "content": lines.String()})
	return err
}

// warmUp does everything once, so that what the server sets up on first use does not count as a leak.
func (l *load) warmUp(ctx context.Context) error {
	for _, u := range l.users {
		if err := u.open(ctx); err != nil {
			return err
		}
	}
	u := l.users[0]
	for _, j := range mix {
		u.keeper.attempt(ctx, j, u.sessions[0])
	}
	if len(l.failures) > 0 {
		return errors.New("it fails without any load")
	}
	return l.closeSessions(ctx)
}

// openSessions opens them one at a time, and reports each fifth.
func (l *load) openSessions(ctx context.Context) error {
	for fifth, opened := 1, 0; fifth <= 5; fifth++ {
		var took []time.Duration
		used := cpuTime(l.server.pid)
		for ; opened < l.sessions*fifth/5; opened++ {
			start := time.Now()
			if err := l.users[opened%len(l.users)].open(ctx); err != nil {
				return fmt.Errorf("session %d: %w", opened+1, err)
			}
			took = append(took, time.Since(start))
		}
		used = (cpuTime(l.server.pid) - used) / time.Duration(max(len(took), 1))
		heap, err := l.server.liveHeap(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("up to %4d sessions: heap %s; a start and first call take %s (median), %s of the server's CPU\n", opened, mib(heap), ms(percentile(took, 50)), ms(used))
	}
	l.rest(ctx)
	for _, u := range l.users {
		u.equipped = u.sessions[:(len(u.sessions)+9)/10]
		for _, s := range u.equipped {
			if err := errors.Join(u.keeper.mcp(ctx, s, "first"), u.keeper.repl(ctx, s, "first")); err != nil {
				return err
			}
		}
	}
	return nil
}

// rest measures what the sessions cost while nobody calls.
func (l *load) rest(ctx context.Context) {
	time.Sleep(l.settling)
	family := l.server.family()
	memory := procSum(family, "smaps_rollup", "Pss") << 10
	used := cpuTime(family...)
	select {
	case <-time.After(l.idle):
	case <-ctx.Done():
	}
	used = cpuTime(family...) - used
	fmt.Printf("idle for %v: %d processes, %s (PSS), %.1f%% of a core\n", l.idle, len(family), mib(memory), 100*used.Seconds()/l.idle.Seconds())
}

func (l *load) mixCalls(ctx context.Context) {
	for i := range l.clients {
		l.workers = append(l.workers, l.newWorker(l.users[i%len(l.users)]))
	}
	l.made.Store(0)
	l.noteCgroups()
	used := cpuTime(l.server.family()...)
	l.began = time.Now()
	var working sync.WaitGroup
	for _, w := range l.workers {
		working.Go(func() {
			for !l.through(ctx) {
				j, s := w.choose()
				w.attempt(ctx, j, s)
			}
		})
	}
	l.sabotage(ctx)
	working.Wait()
	took, calls := time.Since(l.began), l.made.Load()
	used = cpuTime(l.server.family()...) - used
	fmt.Printf("%d calls from %d clients in %.0f s: %.0f a second, %s of CPU each, %d wrong (load average %s)\n",
		calls, l.clients, took.Seconds(), float64(calls)/took.Seconds(), ms(used/time.Duration(max(calls, 1))), len(l.failures), loadAverage())

	byTool := map[string][]time.Duration{}
	for _, w := range l.workers {
		for tool, times := range w.took {
			byTool[tool], byTool["all"] = append(byTool[tool], times...), append(byTool["all"], times...)
		}
	}
	for _, tool := range slices.Sorted(maps.Keys(byTool)) {
		times := byTool[tool]
		fmt.Printf("  %-15s %7d calls, median %10s, 99th percentile %10s, slowest %10s\n", tool, len(times), ms(percentile(times, 50)), ms(percentile(times, 99)), ms(percentile(times, 100)))
	}
	l.printCounts()
}

func (l *load) printCounts() {
	for _, what := range slices.Sorted(maps.Keys(l.counts)) {
		fmt.Printf("  %s: %d\n", what, l.counts[what])
	}
}

func (l *load) closeSessions(ctx context.Context) error {
	l.noteCgroups()
	errs := make([]error, len(l.users))
	var closing sync.WaitGroup
	for i, u := range l.users {
		closing.Go(func() {
			for _, s := range u.sessions {
				_, err := u.keeper.CloseSession(ctx, &api.CloseSessionRequest{Session: s.id})
				errs[i] = errors.Join(errs[i], err)
			}
			u.sessions, u.equipped = nil, nil
		})
	}
	closing.Wait()
	for _, w := range l.all {
		w.transport.CloseIdleConnections()
	}
	return errors.Join(errs...)
}
