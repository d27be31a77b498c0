package session

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/tools/custom"
	"github.com/mitten/mitten/internal/tools/mcp"
	"github.com/mitten/mitten/internal/tools/python"
	"github.com/mitten/mitten/policy"
)

// Sandbox is what a config means for every sandbox, whether a session starts it or a command does.
type Sandbox struct {
	box.Options
	secrets []secrets.Source
	// providers add the tools that run in sandboxes of their own. Earlier ones keep their names against later ones.
	providers []scope.Provider
	families  []string
	// shared is nil outside a cluster.
	shared store.Shared
}

// Assemble is the one place where a sandbox's options are put together. It protects all
// the files that decide what a later run may do. No provided tool may take a reserved name.
func Assemble(o Options, reserved ...string) (Sandbox, error) {
	c := o.Config
	configured, err := config.SecretSources(c)
	if err != nil {
		return Sandbox{}, err
	}
	s := Sandbox{secrets: secrets.Add(configured, o.Secrets...)}
	s.Options = box.Options{Isolation: c.Isolation, GVisor: box.GVisor(c.GVisor), MicroVM: box.MicroVM(c.MicroVM), Config: c.Path}
	if o.Store != nil {
		s.shared = o.Store.Shared()
	}
	if o.State != "" {
		if s.State, err = filepath.Abs(o.State); err != nil {
			return s, fmt.Errorf("resolving %s: %w", o.State, err)
		}
	}
	if s.State != "" && config.KeepsHistory(c) {
		s.History = config.HistoryIn(c, hostfs.Real(s.State))
	}
	for _, t := range c.Tools {
		reserved = append(reserved, t.Name)
	}
	err = hostfs.Search(func(host *hostfs.Reader) error {
		for _, path := range slices.Concat(config.Protected(host, c), o.Protected, config.OtherState(o.State)) {
			if whole, err := filepath.Abs(path); err != nil {
				return fmt.Errorf("resolving %s: %w", path, err)
			} else if path != "" {
				s.Protected = append(s.Protected, whole)
			}
		}
		folder := custom.New(host, custom.Options{
			Dir: c.ToolsFolder(), State: s.State, Shared: s.shared, RuntimeTools: c.RuntimeTools == nil || *c.RuntimeTools,
			Reserved: reserved, Families: func() []string { return s.families },
		})
		servers, err := mcp.New(host, c.MCPServers)
		if err != nil {
			return err
		}
		s.providers = []scope.Provider{python.New(host, c.Tools, c.Path), folder, servers}
		var code []string
		for _, p := range s.providers {
			s.families, code = append(s.families, p.Families()...), append(code, p.Code()...)
		}
		s.Protected, s.Refused = append(s.Protected, code...), moduleGlobs(host, code)
		return nil
	})
	return s, err
}

// Guarded is a policy and its sandbox's options, with the secrets' sources put out of reach.
type Guarded struct {
	Policy   policy.Policy
	Options  box.Options
	Secrets  *secrets.Set
	Warnings []secrets.Warning
}

// Guard readies a policy. It fetches no secret, so that listing tools never waits for a secret's command.
func (s Sandbox) Guard(p policy.Policy, searchKey string) (Guarded, error) {
	var forTools []string
	for _, provider := range s.providers {
		forTools = append(forTools, provider.SecretNames()...)
	}
	g := Guarded{Options: s.Options, Secrets: secrets.New(s.secrets, p, map[string]string{secrets.SearchKey: searchKey})}
	g.Policy, g.Warnings = g.Secrets.Confine(p, forTools...)
	commands, err := g.Secrets.Protected()
	g.Options.Protected = slices.Concat(s.Protected, commands)
	return g, err
}
