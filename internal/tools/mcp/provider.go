package mcp

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/grant"
	"github.com/mitten/mitten/internal/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

type provider struct {
	servers  map[string]Server
	programs map[string]program
	warn     sync.Once
}

// New returns the source of the servers' tools. It starts nothing.
func New(servers map[string]Server) (scope.Provider, error) {
	p := &provider{servers: servers, programs: map[string]program{}}
	for _, name := range p.names() {
		if _, err := servers[name].Check(); err != nil {
			return nil, fmt.Errorf("mcp_servers.%s: %w", name, err)
		}
		if servers[name].Command != "" {
			p.programs[name] = locate(servers[name])
		}
	}
	return p, nil
}

func (p *provider) names() []string { return slices.Sorted(maps.Keys(p.servers)) }

func (p *provider) Code() []string {
	var code []string
	for _, program := range p.programs {
		code = slices.Concat(code, program.code, program.onPath, program.linked)
	}
	return outermost(code)
}

func (p *provider) Families() []string {
	families := p.names()
	for i, name := range families {
		families[i] = family(name)
	}
	return families
}

func (p *provider) Provide(ctx context.Context, s *scope.Scope, tools *tool.Registry) func() {
	if len(p.servers) == 0 {
		return nil
	}
	return func() {
		p.warn.Do(func() { p.warnOfTokens(s) })
		var starting sync.WaitGroup
		for name, entry := range p.servers {
			k := &keeper{name: name, entry: entry, program: p.programs[name], scope: s, shelf: shelf{registry: tools}, moved: make(chan struct{})}
			starting.Add(1)
			go k.run(ctx, sync.OnceFunc(starting.Done))
		}
		starting.Wait()
	}
}

func (p *provider) warnOfTokens(s *scope.Scope) {
	for _, name := range p.names() {
		for _, key := range p.servers[name].literalTokens() {
			s.Logger.Warn(fmt.Sprintf("mcp_servers.%s.%s looks like a token written into the config", name, key),
				"hint", "define it under secrets, and write $secret(NAME) in its place")
		}
	}
}

// PolicyIn returns what the server may touch in a session with the given policy. It starts nothing.
func (s Server) PolicyIn(session policy.Policy) (policy.Policy, error) {
	if s.URL != "" {
		return s.confine(session, program{})
	}
	return s.confine(session, locate(s))
}

func (s Server) confine(session policy.Policy, code program) (policy.Policy, error) {
	if s.URL != "" {
		p, err := grant.Policy(session, "", s.Policy)
		if host, _ := s.destination(); !slices.Contains(p.Network.Allow, host) {
			p.Network.Allow = append(slices.Clip(p.Network.Allow), host)
		}
		return p, err
	}
	writable := []string{session.Workspace}
	for _, path := range session.WritePaths {
		writable = append(writable, from(session.Workspace, path.Path))
	}
	p, err := grant.Policy(session, s.Workspace, s.Policy, code.readable(writable)...)
	p.Limits.CPUTime = 0 // it is meant for one call, and a server outlives many
	return p, err
}
