package session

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

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/network"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Terms are the settings of one session. Only the workspace is needed, here or in the policy.
type Terms struct {
	Workspace string
	// WorkspaceID keys the workspace's home folders and approvals. Empty means its path.
	WorkspaceID string
	// Policy replaces the runtime's.
	Policy *policy.Policy
	// User makes the calls, and is this process's account by default. Approver is asked about those that need it.
	User     string
	Approver Approver
	// Idle and MaxAge replace the config's bounds.
	Idle, MaxAge time.Duration
	// Env holds NAME=value entries for every command of its sandbox.
	Env []string

	// Image replaces the config's, and Progress hears of its pull. Base, a checkpoint's, takes the place of both.
	Image    string
	Progress func(image.Progress)
	Base     *layer.Base
	// Own says that Mitten made the workspace, or with none named is to make one that goes with the session.
	// With an image or a Base it lies in the session's volume, and the folder stays empty.
	Own bool
	// Workdir, if set, is where commands see the workspace. One in a volume otherwise lies at its Base's.
	Workdir string

	// The rest is a server's part. ID replaces the session's random id.
	ID string
	// Lasting keeps its volume, under that id, when it closes. One that exists is used, whatever Image and Base say.
	Lasting bool
	// Resumed says that the session has run before, and has lost its processes.
	Resumed bool
	// Notice, if set, is what its next result then says.
	Notice string
	// Tellings, if above one, is how many replies say so, in case some are lost.
	Tellings int
	// Told, if set, hears when the last of them has.
	Told func()
	// Held is asked before and after a call runs. Its error takes the place of the call's result.
	Held func() error
	// Life ends the session's calls with its cause. The server still closes the session.
	Life context.Context
	// Apart keeps its home folders from every other session.
	Apart bool
	// Ceiling, unless nil, bounds the hosts that network:request can open.
	Ceiling *policy.Network
	// Publish opens a port in place of a listener on the host's loopback.
	Publish jobs.Publisher
	// Admit gives a valid call its turn, or refuses it. It lets MaxCalls run at once. A call
	// releases its turn while it waits for a person, and then asks again.
	Admit    func(ctx context.Context, entry tool.Entry, again bool) (release func(), err error)
	MaxCalls int
	// Observe sees every result.
	Observe func(Outcome)
}

// Session is one agent's work in one workspace. It is safe for concurrent use.
type Session struct {
	runtime  *Runtime
	scope    *scope.Scope
	id, user string
	terms    Terms
	// claimed is a workspace that goes with the session.
	claimed *os.File
	// access holds the hosts that people have opened, and hostsKey is the workspace that they are remembered for.
	access   network.Access
	hostsKey string
	// untold counts the replies that have yet to carry the session's notice.
	untold atomic.Int32
	// run tells this stretch of a server's session from those before an interruption.
	run string
	// asked is set once a call has needed approval, and redacts once all values to redact are known.
	asked, redacts atomic.Bool
	// tools lies over the runtime's registry. load starts filling it, and loaded is closed when that is done.
	tools  *tool.Registry
	load   func()
	loaded chan struct{}
	life   context.Context
	end    context.CancelCauseFunc
	close  func() error

	// checkpointing is held while all of its files are copied or replaced, and guards chain. layered says that either has happened.
	checkpointing sync.Mutex
	chain         checkpoint.Chain
	layered       bool

	// mu orders the start of a call against the end of the session.
	mu       sync.Mutex
	calls    sync.WaitGroup
	active   int
	lastUsed time.Time
	// held counts the uses under way that are not calls.
	held int
	// expired says which of its bounds the session has reached.
	expired string
}

var errClosed = tool.Errorf(tool.Unavailable, "the session is closed")

// Open starts a session, which lasts until it or the runtime closes.
func (rt *Runtime) Open(terms Terms) (*Session, error) {
	s := &Session{runtime: rt, terms: terms, id: cmp.Or(terms.ID, rand.Text()), run: rand.Text(), user: terms.User}
	if s.user == "" {
		s.user = hostfs.AccountName()
	}
	if err := s.claimWorkspace(); err != nil {
		return nil, err
	}
	p, err := rt.policyFor(s.terms.Workspace, cmp.Or(terms.Policy, rt.options.Policy))
	if err == nil {
		s.scope, err = s.newScope(p)
	}
	if err != nil {
		return nil, errors.Join(err, s.releaseWorkspace())
	}
	s.life, s.end = context.WithCancelCause(cmp.Or(terms.Life, context.Background()))
	s.untold.Store(terms.tellings())
	s.close = sync.OnceValue(s.shutDown)
	s.provide()

	rt.mu.Lock()
	open := rt.sessions != nil
	if open {
		rt.sessions[s] = true
	}
	rt.mu.Unlock()
	if !open {
		return nil, errors.Join(errors.New("the runtime is closed"), s.Close())
	}
	bounds := rt.options.Config.Session
	s.watchLifetime(cmp.Or(terms.Idle, bounds.IdleTimeout), cmp.Or(terms.MaxAge, bounds.MaxAge))
	return s, nil
}

func (s *Session) newScope(p policy.Policy) (*scope.Scope, error) {
	rt := s.runtime
	g, err := rt.sandbox.Guard(p, rt.searchKey)
	if err != nil {
		return nil, err
	}
	origin, err := s.origin(p.Workspace)
	if err != nil {
		return nil, err
	}
	g.Options.WorkspaceID, g.Options.Opened, g.Options.Env = s.terms.WorkspaceID, &s.access.Opened, s.terms.Env
	s.access.Veto, s.access.Opened.Offers, s.hostsKey = s.vetoHost, s.offersHost, cmp.Or(s.terms.WorkspaceID, hostfs.Real(p.Workspace))
	g.Options.Author = history.Author{
		Call:  history.Call{Tool: "mitten", Summary: "a tool's or a server's own work, outside any call", User: s.user, Session: s.id},
		Rules: rt.rules.Writes("mitten", s.user, p.Workspace),
	}
	if s.terms.Apart {
		g.Options.Owner = s.id
	}
	owned, bounds := scope.New(g.Policy, g.Options), rt.options.Config.Session
	owned.Origin, owned.Shared = origin, rt.sandbox.shared
	owned.User, owned.Secrets, owned.Logger = s.user, g.Secrets, redact.Logger(rt.options.Logger, g.Secrets.Redactor)
	owned.Jobs.MaxProcesses, owned.Jobs.MaxPorts, owned.Jobs.Publish = bounds.MaxProcesses, bounds.MaxPorts, s.terms.Publish
	owned.Store = cmp.Or(g.Options.History, config.HistoryIn(rt.options.Config, hostfs.Real(g.Options.State)))
	owned.Progress = s.terms.Progress
	s.access.Attach(owned)
	if s.terms.Resumed {
		owned.Jobs.Resume()
	}
	for _, warning := range g.Warnings {
		owned.Logger.Warn(warning.Message, "hint", warning.Hint)
	}
	return owned, nil
}

func (s *Session) shutDown() error {
	s.mu.Lock()
	s.end(errClosed)
	why := s.expired
	s.mu.Unlock()
	busy := slices.ContainsFunc(s.scope.Jobs.List(), (*jobs.Job).Running)
	err := s.scope.Close()
	s.calls.Wait()
	s.scope.Tasks.Wait()
	err = errors.Join(err, s.releaseWorkspace())
	if s.terms.Base != nil || s.layered {
		s.leaveLayers()
	}
	s.dropGrants()
	if why != "" {
		s.recordClose("mitten", "it "+why)
	} else if busy && s.terms.ID == "" { // a server records who closed its sessions
		s.recordClose(s.user, "it was closed, which stopped its background processes")
	}
	s.runtime.mu.Lock()
	defer s.runtime.mu.Unlock()
	delete(s.runtime.sessions, s)
	return err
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
		p := rt.options.Config.PolicyFor(workspace)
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

// Scope returns what the session owns.
func (s *Session) Scope() *scope.Scope { return s.scope }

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
	ctx, cancel := context.WithCancel(ctx)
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
