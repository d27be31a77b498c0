package mcp

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

type provider struct {
	servers  map[string]config.MCPServer
	programs map[string]program
	warn     sync.Once
}

// New returns the source of the servers' tools. It starts nothing.
func New(host *hostfs.Reader, servers map[string]config.MCPServer) (scope.Provider, error) {
	p := &provider{servers: servers, programs: map[string]program{}}
	for _, name := range p.names() {
		if _, err := servers[name].Check(); err != nil {
			return nil, fmt.Errorf("mcp_servers.%s: %w", name, err)
		}
		if servers[name].URL == "" {
			p.programs[name] = locate(host, server(servers[name]))
		}
	}
	return p, nil
}

func (p *provider) names() []string { return slices.Sorted(maps.Keys(p.servers)) }

func (p *provider) Code() []string {
	var code []string
	for _, program := range p.programs {
		code = slices.Concat(code, program.code, program.onPath, program.linked, grant.ImageFiles(program.image))
	}
	return outermost(code)
}

func (p *provider) SecretNames() (names []string) {
	for _, s := range p.servers {
		names = append(names, s.SecretNames()...)
	}
	return names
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
			k := &serverRunner{name: name, entry: server(entry), program: p.programs[name], scope: s, registry: tools, moved: make(chan struct{})}
			starting.Add(1)
			s.Tasks.Go(func() { k.run(ctx, sync.OnceFunc(starting.Done)) })
		}
		starting.Wait()
	}
}

func (p *provider) warnOfTokens(s *scope.Scope) {
	for _, name := range p.names() {
		for _, key := range server(p.servers[name]).literalTokens() {
			s.Logger.Warn(fmt.Sprintf("mcp_servers.%s.%s looks like a token written into the config", name, key),
				"hint", "define it under secrets, and write $secret(NAME) in its place")
		}
	}
}

func (s server) confine(session policy.Policy, code program) (policy.Policy, error) {
	if s.URL != "" {
		p, err := grant.Policy(session, "", s.Policy)
		if own, _ := config.MCPServer(s).Destination(); !slices.Contains(p.Network.Allow, own) {
			p.Network.Allow = append(slices.Clip(p.Network.Allow), own)
		}
		return p, err
	}
	if s.Image != "" {
		return grant.Policy(session, s.Workspace, s.Policy)
	}
	var p policy.Policy
	err := hostfs.Search(func(host *hostfs.Reader) (err error) {
		shown := code.readable(host, append(places(session, session.WritePaths), session.Workspace))
		p, err = grant.Policy(session, s.Workspace, s.Policy, shown...)
		named := places(p, slices.Concat(p.ReadPaths, p.WritePaths))
		p = p.Hide(slices.DeleteFunc(private(host, shown, s.Source), func(file string) bool { return slices.Contains(named, file) })...)
		return err
	})
	return p, err
}

func places(p policy.Policy, grants []policy.Path) []string {
	var paths []string
	for _, g := range grants {
		paths = append(paths, hostfs.Anchor(p.Workspace, g.Path))
	}
	return paths
}

// private lists the files that may hold secrets among those shown to a server as its code.
func private(host *hostfs.Reader, shown []string, configFile string) []string {
	var files []string
	for _, dir := range shown {
		if hostfs.Within(configFile, dir) && host.IsFile(configFile) {
			files = append(files, configFile)
		}
		entries := host.ReadDir(dir) // it may be a file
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
			return filepath.Ext(file) == ".py" && hostfs.WithinAny(file, writable)
		}); i >= 0 {
			s.Logger.Warn(fmt.Sprintf("MCP server %s may import a file that an agent puts beside %s", name, code[i]),
				"hint", "keep the server outside the workspace")
		}
	}
}
