package mcp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// The pause before a restart doubles between these two, and starts over after a
// server has run for steady.
const (
	shortestPause = 250 * time.Millisecond
	longestPause  = 5 * time.Minute
	steady        = 10 * time.Second
)

// acceptancePoll is how often the lock file is read while a tool waits to be accepted.
const acceptancePoll = time.Second

// serverRunner keeps one server running for one session.
type serverRunner struct {
	name    string
	entry   server
	program program
	scope   *scope.Scope
	// confinement is set before any tool is registered.
	confinement scope.Confinement
	// launch is that of the latest start.
	launch launch
	// account is nil for a server that cannot have a login.
	account  *account
	registry *tool.Registry
	// holding is its part of the registry, by the name that was asked for.
	holding map[string]stocked

	mu sync.Mutex
	// With neither a link nor a failure, the server is on its way up.
	link    *link
	failure error
	// usable maps the server's own names to the versions that may be called.
	usable map[string]string
	moved  chan struct{} // closed and replaced when the three above change
}

// run returns when ctx ends. It calls settled once the server has started or failed to.
func (k *serverRunner) run(ctx context.Context, settled func()) {
	defer settled()
	p, err := k.entry.confine(k.scope.Policy, k.program)
	if err != nil {
		k.fail(ctx, fmt.Errorf("%s: %w", k.key("policy"), err))
		return
	}
	k.confinement = scope.Confinement{
		Name: "mcp_servers." + k.name, Program: Files("").LocateDocument(lockName(k.name, k.entry, k.scope.Shared != nil)),
		Policy: p, Secrets: config.MCPServer(k.entry).SecretNames(), Isolation: string(k.entry.Isolation), Image: k.program.image,
	}
	if config.MCPServer(k.entry).CanLogIn() {
		k.account = newAccount(k.scope, k.name, k.entry, p)
	}
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		var login time.Time
		if k.account != nil {
			login = k.account.since(ctx)
		}
		l, seen, err := k.start(ctx)
		began, ran := time.Now(), err == nil
		if ran {
			err = k.serve(ctx, l, seen, settled)
			l.close()
		}
		if ctx.Err() != nil {
			k.set(nil, errors.New("the session is closed"), nil)
			return
		}
		if ran && (l.answered.Load() || time.Since(began) > steady) {
			pause = shortestPause
		}
		// Calls wait out a short pause, so one crash does not take the tools from a model.
		if ran && pause <= 4*shortestPause && errors.Is(err, errEnded) {
			k.set(nil, nil, nil)
			k.scope.Logger.Warn(fmt.Sprintf("MCP server %s is restarting: %v", k.name, err))
		} else {
			k.fail(ctx, err)
		}
		settled()
		pausing, cancel := context.WithTimeout(ctx, pause)
		if _, ok := errors.AsType[*loginError](err); ok {
			k.account.awaitLogin(pausing, login)
		} else {
			<-pausing.Done()
		}
		cancel()
		if ctx.Err() != nil {
			return
		}
	}
}

// serve keeps the registry in step with a running server, and says why it stopped.
func (k *serverRunner) serve(ctx context.Context, l *link, seen map[string]definition, settled func()) error {
	pins, err := k.pins().pin(ctx, k.name, k.entry, k.launch.image, seen)
	for err == nil {
		var poll <-chan time.Time
		if held := k.offer(l, seen, pins); held {
			poll = time.After(acceptancePoll)
		}
		settled()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.ended:
			return l.obituary()
		case <-poll:
			pins, err = k.pins().read(ctx)
		case <-l.changed:
			listing, cancel := context.WithTimeout(ctx, k.entry.startTimeout())
			seen, err = l.list(listing)
			cancel()
			if err == nil {
				pins, err = k.pins().pin(ctx, k.name, k.entry, k.launch.image, seen)
			} else if l.hasEnded() {
				err = l.obituary()
			}
		}
	}
	return err
}

func (k *serverRunner) set(l *link, failure error, usable map[string]string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.link, k.failure, k.usable = l, failure, usable
	close(k.moved)
	k.moved = make(chan struct{})
}

// await returns the link on which one version of a tool may be called. A
// definition can change while a call waits for approval, or for a restart.
func (k *serverRunner) await(ctx context.Context, own, version string) (*link, error) {
	for {
		k.mu.Lock()
		l, failure, current, moved := k.link, k.failure, k.usable[own], k.moved
		k.mu.Unlock()
		switch {
		case failure != nil:
			return nil, tool.Errorf(tool.Unavailable, "MCP server %s is unavailable: %v", k.name, failure)
		case l == nil || l.isOver():
		case current != version:
			return nil, tool.Errorf(tool.Unavailable, "MCP server %s has changed or withdrawn this tool", k.name).WithHint("list the tools again")
		default:
			return l, nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (k *serverRunner) pins() lockFile { return storageOf(k.scope).lockOf(k.name, k.entry) }

// key spells out one of the server's settings.
func (k *serverRunner) key(name string) string { return "mcp_servers." + k.name + "." + name }
