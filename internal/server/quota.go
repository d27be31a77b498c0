package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/tool"
)

// user is what one user has in use. Nothing in it is shared with another, so a
// busy user waits alone.
type user struct {
	server *Server
	name   string
	// These are apart, so that a runaway agent cannot shut out the person who would stop it.
	agents, people allowance
	// visitors come by a link to a published port.
	visitors allowance
	calls    turns
	// large holds a place for each request with a large body.
	large chan struct{}
	// adding counts the checkpoints that are being made, and importing has a place for one import.
	adding    atomic.Int64
	importing chan struct{}
	// exporting has a *layer.Base for each export, whose layers stay on the disk even if its checkpoint is deleted.
	exporting sync.Map
	disk      disk
	mcp       mcpserver.Clients
}

// An allowance bounds requests: their rate, how many are open, and how many connections wait for the next.
type allowance struct {
	rate *rate.Limiter
	// asked counts the requests since a replica last reported them.
	asked atomic.Int64
	open  atomic.Int64
	idle  lobby
	// reading holds a place for each request that reads history.
	reading chan struct{}
}

func (s *Server) user(name string) *user {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.userLocked(name)
}

func (s *Server) userLocked(name string) *user {
	if s.users[name] == nil {
		u := &user{server: s, name: name, large: make(chan struct{}, 4), importing: make(chan struct{}, 1)}
		u.calls.maxRunning, u.calls.maxWaiting = s.quotas.ConcurrentCalls, s.quotas.QueuedCalls
		for _, a := range []*allowance{&u.agents, &u.people, &u.visitors} {
			a.rate = rate.NewLimiter(rate.Limit(s.quotas.RequestsPerSecond), 2*s.quotas.RequestsPerSecond)
			a.idle.most, a.reading = s.mostOpen(), make(chan struct{}, maxReading)
		}
		u.mcp.Max, u.mcp.Idle = maxMCPSessions, mcpIdle
		s.users[name] = u
	}
	return s.users[name]
}

// mostOpen leaves room, beside the calls, for a stream on each session and for settling approvals.
func (s *Server) mostOpen() int {
	return 2*s.quotas.ConcurrentCalls + s.quotas.QueuedCalls + s.quotas.Sessions + 16
}

// request counts a request in. Only the first replica to do so counts it against the rate.
func (u *user) request(a *allowance, first bool) (leave func(), err error) {
	q, most := u.server.quotas, u.server.mostOpen()
	if first && !a.allow() {
		return nil, status(connect.CodeResourceExhausted, "%s is over the quota of %d requests a second (serve.quotas.requests_per_second)", u.name, q.RequestsPerSecond)
	}
	leave, ok := take(&a.open, most)
	if !ok {
		return nil, status(connect.CodeResourceExhausted, "%s has %d requests open already; that bound follows serve.quotas.concurrent_calls and queued_calls", u.name, most)
	}
	return leave, nil
}

func (a *allowance) allow() bool {
	a.asked.Add(1)
	return a.rate.Allow()
}

// freeing lists the tools that change something, and yet may run over the disk quota.
var freeing = []string{"fs:delete", "process:stop", "repl:reset"}

// admit also counts the call among the session's, for the watch over the disk.
func (one *userSession) admit(ctx context.Context, entry tool.Entry, again bool) (release func(), err error) {
	endTurn, err := one.user.admit(ctx, one.record.ID, entry, again)
	if err != nil || entry.ReadOnly {
		return endTurn, err
	}
	count := func(n int) {
		one.mu.Lock()
		defer one.mu.Unlock()
		if slices.Contains(freeing, entry.Name) {
			one.freeing += n
		} else {
			one.writing += n
		}
	}
	count(1)
	return func() {
		endTurn()
		count(-1)
	}, nil
}

// admit gives a call its turn, by whichever route it came.
func (u *user) admit(ctx context.Context, session string, entry tool.Entry, again bool) (release func(), err error) {
	q := u.server.quotas
	if err := u.calls.take(ctx, session, again); errors.Is(err, errQueueFull) {
		return nil, tool.Errorf(tool.LimitExceeded, "%s has %d calls running and %d waiting already, which is the quota", u.name, q.ConcurrentCalls, q.QueuedCalls).
			WithHint("try again when one has ended; the operator can raise serve.quotas.concurrent_calls or queued_calls")
	} else if err != nil {
		return nil, err
	}
	u.watchDisk()
	if !entry.ReadOnly && !slices.Contains(freeing, entry.Name) {
		if err := u.checkDisk(); err != nil {
			u.calls.release()
			return nil, err
		}
	}
	if entry.Name == undoTool {
		u.disk.undoing.Add(1)
	}
	return func() {
		u.calls.release()
		if entry.Name == undoTool {
			u.disk.undoing.Add(-1)
		}
		if entry.Name == "fs:delete" {
			u.noteFreed()
		} else {
			u.watchDisk()
		}
	}, nil
}

func take(count *atomic.Int64, most int) (giveBack func(), ok bool) {
	if count.Add(1) > int64(most) {
		count.Add(-1)
		return nil, false
	}
	return func() { count.Add(-1) }, true
}
