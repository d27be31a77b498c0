package server

import (
	"slices"
	"sync/atomic"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// user is what one user has in use. Nothing in it is shared with another, so a
// busy user waits alone.
type user struct {
	server          *Server
	name            string
	rate            *rate.Limiter
	requests, calls atomic.Int64
	// large holds a place for each request with a large body.
	large chan struct{}
	disk  disk
	mcp   mcpserver.Clients
}

func (s *Server) user(name string) *user {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.userLocked(name)
}

func (s *Server) userLocked(name string) *user {
	if s.users[name] == nil {
		perSecond := s.quotas.RequestsPerSecond
		s.users[name] = &user{server: s, name: name, rate: rate.NewLimiter(rate.Limit(perSecond), 2*perSecond), large: make(chan struct{}, 4)}
		s.users[name].mcp.Max, s.users[name].mcp.Idle = maxMCPSessions, mcpIdle
	}
	return s.users[name]
}

// request counts a request in.
func (u *user) request() (leave func(), err error) {
	q := u.server.quotas
	if !u.rate.Allow() {
		return nil, status(connect.CodeResourceExhausted, "%s is over the quota of %d requests a second (serve.quotas.requests_per_second)", u.name, q.RequestsPerSecond)
	}
	// Beside the calls, there is room for a stream on each session, and for settling approvals.
	most := 2*q.ConcurrentCalls + q.Sessions + 16
	leave, ok := take(&u.requests, most)
	if !ok {
		return nil, status(connect.CodeResourceExhausted, "%s has %d requests open already; that bound follows serve.quotas.concurrent_calls", u.name, most)
	}
	return leave, nil
}

// freeing lists the tools that change something, and yet may run over the disk quota.
var freeing = []string{"fs:delete", "process:stop", "repl:reset"}

// admit counts a call in, by whichever route it came.
func (u *user) admit(entry tool.Entry) (release func(), err error) {
	q := u.server.quotas
	defer u.watchDisk()
	if u.room() < 0 && !entry.ReadOnly && !slices.Contains(freeing, entry.Name) {
		return nil, tool.Errorf(tool.LimitExceeded, "%s is over the disk quota of %s", u.name, policy.Size(q.Disk)).
			WithHint("delete files with fs:delete, or close a session; the operator can raise serve.quotas.disk")
	}
	leave, ok := take(&u.calls, q.ConcurrentCalls)
	if !ok {
		return nil, tool.Errorf(tool.LimitExceeded, "%s has %d calls running already, which is the quota", u.name, q.ConcurrentCalls).
			WithHint("try again when one has ended; the operator can raise serve.quotas.concurrent_calls")
	}
	return func() {
		leave()
		if entry.Name == "fs:delete" && u.room() < 0 {
			u.measureDisk() // so that the very next call can pass
		}
		u.watchDisk()
	}, nil
}

func take(count *atomic.Int64, most int) (giveBack func(), ok bool) {
	if count.Add(1) > int64(most) {
		count.Add(-1)
		return nil, false
	}
	return func() { count.Add(-1) }, true
}
