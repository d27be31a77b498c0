package mitten

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/hosting"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/shortage"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Session is one agent's work in one workspace. It is safe for concurrent use.
type Session struct {
	runtime  *Runtime
	scope    *scope.Scope
	id, user string
	approver Approver
	terms    hosting.Terms
	// resumed is set until a result has said that the session lost its processes.
	resumed atomic.Bool
	// run tells this stretch of a server's session from those before an interruption.
	run string
	// asked is set once a call has needed approval, and redacts once all values to redact are known.
	asked, redacts atomic.Bool
	// tools lies over the runtime's registry. load starts filling it, and loaded is closed when that is done.
	tools  *tool.Registry
	load   func()
	loaded chan struct{}
	// remote holds the built-ins whose use depends on the policy.
	remote []tool.Tool
	life   context.Context
	end    context.CancelCauseFunc
	close  func() error

	// mu orders the start of a call against the end of the session.
	mu       sync.Mutex
	calls    sync.WaitGroup
	active   int
	lastUsed time.Time
	// expired says which of its bounds the session has reached.
	expired string
}

const resumedNotice = "this session was interrupted, as by a restart of the server: its files are kept, " +
	"but its processes, ports, REPL state and /tmp were lost"

var errClosed = tool.Errorf(tool.Unavailable, "the session is closed")

// Open starts a session in a workspace, which may be "" if the policy names
// one. ctx bounds Open alone: the session lasts until it or the runtime closes.
func (rt *Runtime) Open(ctx context.Context, workspace string, options ...SessionOption) (*Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	settings := sessionSettings{policy: rt.settings.policy, user: approval.AccountName()}
	for _, option := range options {
		option(&settings)
	}
	p, err := rt.policyFor(workspace, settings.policy)
	if err != nil {
		return nil, err
	}
	terms := hosting.From(ctx)
	owned, err := rt.newScope(p, terms)
	if err != nil {
		return nil, err
	}
	bounds := rt.settings.config.Session
	owned.User, owned.Jobs.MaxProcesses, owned.Jobs.MaxPorts = settings.user, bounds.MaxProcesses, bounds.MaxPorts
	life, end := context.WithCancelCause(cmp.Or(terms.Life, context.Background()))
	s := &Session{runtime: rt, scope: owned, remote: rt.remoteTools(p), life: life, end: end, user: settings.user, approver: settings.approver}
	s.id, s.run, s.terms = cmp.Or(terms.ID, rand.Text()), rand.Text(), terms
	s.resumed.Store(terms.Resumed)
	s.close = sync.OnceValue(func() error {
		s.mu.Lock()
		end(errClosed)
		why := s.expired
		s.mu.Unlock()
		busy := slices.ContainsFunc(s.scope.Jobs.List(), (*jobs.Job).Running)
		err := s.scope.Close()
		s.calls.Wait()
		s.dropGrants()
		if why != "" {
			s.recordClose("mitten", "it "+why)
		} else if busy && terms.ID == "" { // a server records who closed its sessions
			s.recordClose(s.user, "it was closed, which stopped its background processes")
		}
		rt.mu.Lock()
		defer rt.mu.Unlock()
		delete(rt.sessions, s)
		return err
	})
	s.provide()
	if terms.Opened != nil {
		terms.Opened(owned, s.tools)
	}

	rt.mu.Lock()
	open := rt.sessions != nil
	if open {
		rt.sessions[s] = true
	}
	rt.mu.Unlock()
	if !open {
		return nil, errors.Join(errors.New("the runtime is closed"), s.Close())
	}
	s.watchLifetime(cmp.Or(settings.idle, bounds.IdleTimeout), cmp.Or(settings.maxAge, bounds.MaxAge))
	return s, nil
}

// newScope puts the secrets' sources out of reach. It fetches no value, so that
// listing tools never waits for a secret's command.
func (rt *Runtime) newScope(p policy.Policy, terms hosting.Terms) (*scope.Scope, error) {
	set := secrets.New(rt.settings.secrets, p, map[string]string{secrets.SearchKey: rt.searchKey})
	p, warnings := set.Confine(p, rt.toolSecrets...)
	options, short := rt.sandbox, shortage.Watch()
	options.Protected = slices.Concat(options.Protected, set.Protected())
	if err := short(); err != nil {
		return nil, err
	}
	if terms.Apart {
		options.Owner = terms.ID
	}
	s := scope.New(p, options)
	if terms.Resumed {
		s.Jobs.Resume()
	}
	s.Secrets, s.Logger = set, redact.Logger(rt.settings.logger, set.Redactor)
	for _, warning := range warnings {
		s.Logger.Warn(warning.Message, "hint", warning.Hint)
	}
	return s, nil
}

func (rt *Runtime) policyFor(workspace string, given *policy.Policy) (policy.Policy, error) {
	if workspace == "" && given != nil {
		workspace = given.Workspace
	}
	if workspace == "" {
		return policy.Policy{}, errors.New("no workspace: name the folder that the agent works in")
	}
	workspace, err := filepath.Abs(workspace)
	if err != nil {
		return policy.Policy{}, fmt.Errorf("workspace: %w", err)
	}
	folder, err := os.Stat(workspace)
	if err != nil {
		return policy.Policy{}, fmt.Errorf("workspace %s: %w: name a folder that exists", workspace, errors.Unwrap(err))
	}
	if !folder.IsDir() {
		return policy.Policy{}, fmt.Errorf("workspace %s is a file: name a folder", workspace)
	}
	if given == nil {
		p := rt.settings.config.PolicyFor(workspace)
		return p, p.Validate()
	}
	p := given.Clone()
	if p.Workspace != "" {
		// The policy's grants would otherwise show this session another's files.
		if own, err := os.Stat(p.Workspace); err != nil || !os.SameFile(own, folder) {
			return policy.Policy{}, fmt.Errorf("the policy is for the workspace %s, not %s: give this session its own policy", p.Workspace, workspace)
		}
	}
	if !filepath.IsAbs(p.Workspace) {
		p.Workspace = workspace
	}
	return p, p.Validate()
}

// Workspace returns the absolute path of the session's workspace.
func (s *Session) Workspace() string { return s.scope.Policy.Workspace }

// ActiveCalls counts the calls that run, or wait for approval.
func (s *Session) ActiveCalls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active
}

// Close stops the session's calls, and ends its sandbox with all that runs in it.
func (s *Session) Close() error { return s.close() }

// enter counts a call in, and returns a context that also ends with the session.
func (s *Session) enter(ctx context.Context) (_ context.Context, leave func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return ctx, nil, context.Cause(s.life)
	}
	s.calls.Add(1)
	s.active++
	ctx, cancel := context.WithCancel(scope.With(ctx, s.scope))
	unlink := context.AfterFunc(s.life, cancel)
	return ctx, func() {
		unlink()
		cancel()
		s.mu.Lock()
		s.active, s.lastUsed = s.active-1, time.Now()
		s.mu.Unlock()
		s.calls.Done()
	}, nil
}
