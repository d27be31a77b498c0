package mcp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/shortage"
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

// Code lists what the servers are made of, for a sandbox that no session starts.
func Code(servers map[string]Server) []string {
	p := &provider{programs: map[string]program{}}
	for name, s := range servers {
		if s.Command != "" {
			p.programs[name] = locate(s)
		}
	}
	return p.Code()
}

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
		p.warnOfNeighbours(s)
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
	shown := code.readable(append(places(session, session.WritePaths), session.Workspace))
	p, err := grant.Policy(session, s.Workspace, s.Policy, shown...)
	named := places(p, slices.Concat(p.ReadPaths, p.WritePaths))
	short := shortage.Watch()
	p = p.Hide(slices.DeleteFunc(private(shown, s.Source), func(file string) bool { return slices.Contains(named, file) })...)
	return p, cmp.Or(err, short())
}

func places(p policy.Policy, grants []policy.Path) []string {
	var paths []string
	for _, g := range grants {
		paths = append(paths, from(p.Workspace, g.Path))
	}
	return paths
}

// private lists the files that may hold secrets among those shown to a server as its code.
func private(shown []string, configFile string) []string {
	var files []string
	for _, dir := range shown {
		if hostfs.Within(configFile, dir) && isFile(configFile) {
			files = append(files, configFile)
		}
		entries := shortage.ReadDir(dir) // it may be a file
		for _, e := range entries {
			if file := filepath.Join(dir, e.Name()); grant.IsDotenv(file) {
				files = append(files, file)
			}
		}
	}
	return files
}

// warnOfNeighbours names the servers whose code a sandbox can add to, since Python
// prefers a file beside a script to an installed module, and only known files are protected.
func (p *provider) warnOfNeighbours(s *scope.Scope) {
	writable := places(s.Policy, s.Policy.WritePaths)
	for _, name := range p.names() {
		code := p.programs[name].code
		if i := slices.IndexFunc(code, func(file string) bool {
			return filepath.Ext(file) == ".py" && slices.ContainsFunc(writable, func(dir string) bool { return hostfs.Within(file, dir) })
		}); i >= 0 {
			s.Logger.Warn(fmt.Sprintf("MCP server %s may import a file that an agent puts beside %s", name, code[i]),
				"hint", "keep the server outside the workspace")
		}
	}
}
