// Package mitten carries out an agent's tool calls, confined by the kernel.
//
// A [Runtime] holds the tools and the policy. A [Session] is one agent's work
// in one workspace: it owns a sandbox, started on first use, and all that runs
// in it.
//
//	rt, err := mitten.New()
//	if err != nil { … }
//	defer rt.Close()
//	session, err := rt.Open(ctx, dir)
//	if err != nil { … }
//	result := session.Call(ctx, "fs:read_file", []byte(`{"path": "go.mod"}`))
//
// Every front end reaches a tool through [Session.Call].
package mitten

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/permit/guardrail"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/shortage"
	"github.com/mitten/mitten/tool"
)

// Runtime holds the tools and the settings that its sessions share. It is safe
// for concurrent use.
type Runtime struct {
	settings settings
	sandbox  box.Options
	// searchKey is used by web:search alone, and enters no sandbox.
	searchKey string
	// toolSecrets names the secrets that tools use over networks of their own.
	toolSecrets []string
	tools       tool.Registry
	rules       *rules.Set
	guardrails  []Guardrail
	checker     *guardrail.Checker // the config's guardrail, if any
	providers   []scope.Provider
	families    []string
	// The check waits for the first session, by when a program has registered
	// its own tools.
	checkNames sync.Once

	opening     sync.Mutex
	opened      *state
	stateClosed bool

	mu       sync.Mutex
	sessions map[*Session]bool // nil once closed
}

// New returns a Runtime with the built-in tools. Without options it uses the
// default policy, and reads no config file.
func New(options ...Option) (*Runtime, error) {
	rt := &Runtime{sessions: map[*Session]bool{}, searchKey: os.Getenv(secrets.SearchKey)}
	s := &rt.settings
	for _, option := range options {
		option(s)
	}
	if s.config == nil {
		s.config = config.Default()
	}
	if s.logger == nil {
		s.logger = slog.Default()
	}
	configured, err := s.config.Sources()
	if err = errors.Join(s.err, err); err != nil {
		return nil, err
	}
	if s.secrets = secrets.Add(configured, s.secrets...); len(s.secrets) > 0 {
		rt.toolSecrets = s.config.ToolSecrets()
	}
	short := shortage.Watch() // the code to protect is looked for only once
	if rt.sandbox, err = s.sandboxOptions(); err != nil {
		return nil, err
	}
	if err := errors.Join(rt.registerBuiltins(), rt.addProviders(), short()); err != nil {
		return nil, err
	}
	for _, globs := range [][]string{s.config.EnabledTools, s.enabled} {
		if globs == nil {
			continue
		}
		if err := rt.tools.Restrict(globs...); err != nil {
			return nil, fmt.Errorf("enabled_tools: %w", err)
		}
	}
	if rt.rules, err = rules.Compile(s.config.Rules); err != nil {
		return nil, err
	}
	if rt.checker, err = guardrail.New(s.config.Guardrail, rt.sandbox); err != nil {
		return nil, err
	}
	if rt.guardrails = s.guardrails; rt.checker != nil {
		rt.guardrails = append([]Guardrail{rt.checker}, s.guardrails...)
	}
	scope.Sweep(rt.sandbox.State)
	return rt, nil
}

// Tools returns the registry. Open sessions see its changes at once. Whether a
// built-in can work depends on a policy, so only [Session.Tools] says that.
func (rt *Runtime) Tools() *tool.Registry { return &rt.tools }

// Close closes every session.
func (rt *Runtime) Close() error {
	rt.mu.Lock()
	sessions := slices.Collect(maps.Keys(rt.sessions))
	rt.sessions = nil
	rt.mu.Unlock()

	errs := make([]error, len(sessions))
	var closing sync.WaitGroup
	for i, session := range sessions {
		closing.Go(func() { errs[i] = session.Close() })
	}
	closing.Wait()
	if rt.checker != nil {
		errs = append(errs, rt.checker.Close())
	}
	return errors.Join(append(errs, rt.closeState())...)
}

// sandboxOptions finds the state folder, and the files that decide what a
// later run may do, which no sandbox may change.
func (s *settings) sandboxOptions() (box.Options, error) {
	state := cmp.Or(s.state, config.DefaultState())
	if state == "" {
		return box.Options{}, errors.New("there is no home folder to keep state in: set $XDG_STATE_HOME, or pass --state")
	}
	paths := slices.Concat([]string{state}, s.config.Protected(), s.protected, config.OtherState(state))
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" })
	for i, path := range paths {
		var err error
		if paths[i], err = filepath.Abs(path); err != nil {
			return box.Options{}, fmt.Errorf("resolving %s: %w", path, err)
		}
	}
	return box.Options{Isolation: s.config.Isolation, GVisor: s.config.GVisor, State: paths[0], Config: s.config.Path, Protected: paths[1:]}, nil
}
