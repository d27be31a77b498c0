// Package session is the one path of a call, and all that a session owns.
//
// Every front end reaches a tool through [Session.Call], whose steps are in call.go.
// Package mitten is this package's public face, and documents its methods for users.
package session

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/permit/guardrail"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Options are the settings that a runtime's sessions share. Each has a default.
type Options struct {
	Config *config.Config
	// Policy replaces the config's.
	Policy *policy.Policy
	// State is the state folder. Store is what its caller has opened, and will close.
	// Without one, the folder's own database is opened at the first call.
	State string
	Store store.Store
	// Enabled, unless nil, narrows the config's enabled_tools.
	Enabled []string
	// Protected, Secrets and Guardrails add to the config's.
	Protected  []string
	Secrets    []secrets.Source
	Guardrails []guardrail.Guardrail
	Logger     *slog.Logger
	// Unattended holds even if the config does not say so.
	Unattended bool
}

// Runtime holds the tools and the settings that its sessions share. It is safe
// for concurrent use.
type Runtime struct {
	options Options
	sandbox Sandbox
	// searchKey is used by web:search alone, and enters no sandbox.
	searchKey string
	tools     tool.Registry
	rules     *rules.Set
	checker   *guardrail.Checker // the config's guardrail, if any
	// The check waits for the first session, by when a program has registered
	// its own tools.
	checkNames sync.Once

	opening     sync.Mutex
	opened      *state
	stateClosed bool

	collector collector

	closing  sync.Mutex
	mu       sync.Mutex
	sessions map[*Session]bool // nil once closed
}

// New returns a Runtime with the built-in tools.
func New(o Options) (_ *Runtime, err error) {
	if o.Config == nil {
		o.Config = config.Default()
	} else if err := config.Check(o.Config); err != nil {
		return nil, err
	}
	if o.Config.Cluster != nil && o.Store == nil {
		return nil, errors.New("the config has cluster:, which only the program mitten-cluster knows")
	}
	o.Logger, o.State = cmp.Or(o.Logger, slog.Default()), cmp.Or(o.State, config.DefaultState())
	if o.State == "" {
		return nil, errors.New("there is no home folder to keep state in: set $XDG_STATE_HOME, or pass --state")
	}
	rt := &Runtime{options: o, sessions: map[*Session]bool{}, searchKey: os.Getenv(secrets.SearchKey)}
	var builtins []string // even one that is switched off keeps its name
	for _, t := range rt.builtins() {
		// Compiling every schema would be most of a start.
		if err := rt.tools.RegisterLazily(t); err != nil {
			return nil, err
		}
		builtins = append(builtins, t.Name)
	}
	if rt.sandbox, err = Assemble(o, builtins...); err != nil {
		return nil, err
	}
	rt.sandbox.Spare, rt.sandbox.Pool = new(box.Spare), new(box.Pool)
	for _, globs := range [][]string{o.Config.EnabledTools, o.Enabled} {
		if globs == nil {
			continue
		}
		if err := rt.tools.Restrict(globs...); err != nil {
			return nil, fmt.Errorf("enabled_tools: %w", err)
		}
	}
	if rt.rules, err = rules.Compile(o.Config.Rules); err != nil {
		return nil, err
	}
	if rt.checker, err = guardrail.New(o.Config.Guardrail, rt.sandbox.Options); err != nil {
		return nil, err
	} else if rt.checker != nil {
		rt.options.Guardrails = append([]guardrail.Guardrail{rt.checker}, o.Guardrails...)
	}
	scope.Sweep(rt.sandbox.State)
	hostfs.Sweep(temporary(rt.sandbox.State))
	return rt, nil
}

// Tools returns the registry that lies beneath each session's own.
func (rt *Runtime) Tools() *tool.Registry { return &rt.tools }

// Sandbox returns what [Assemble] made of the runtime's options.
func (rt *Runtime) Sandbox() Sandbox { return rt.sandbox }

// Close closes every session. A second caller waits for the first.
func (rt *Runtime) Close() error {
	rt.closing.Lock()
	defer rt.closing.Unlock()
	rt.mu.Lock()
	sessions := slices.Collect(maps.Keys(rt.sessions))
	rt.sessions = nil
	rt.mu.Unlock()

	errs := make([]error, len(sessions))
	var all sync.WaitGroup
	for i, session := range sessions {
		all.Go(func() { errs[i] = session.Close() })
	}
	all.Wait()
	rt.sandbox.Spare.Close()
	rt.collect(true)
	if rt.checker != nil {
		errs = append(errs, rt.checker.Close())
	}
	return errors.Join(append(errs, rt.closeState())...)
}
