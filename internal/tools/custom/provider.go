// Package custom provides the tools that live in folders: those that a person
// puts under tools_dir, and those that a model writes with tools:create. Each
// runs in a sandbox of its own, with JSON on stdin and stdout.
package custom

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// Options say where tools live, and which names they must leave alone.
type Options struct {
	// Dir is the absolute tools_dir, or "" when none is set. State is the state folder.
	Dir, State string
	// Shared, unless nil, keeps created tools in place of either folder.
	Shared store.Tools
	// RuntimeTools switches on tools:create and what it made.
	RuntimeTools bool
	// Reserved holds the canonical names of built-in and configured tools, enabled or not.
	Reserved []string
	// Families returns the names of the MCP servers, whose tools may not have loaded yet.
	Families func() []string
}

type provider struct {
	Options
	folders []*folder
	// problem is what is wrong with Dir itself.
	problem error
	warn    sync.Once

	// open has each session's *toolLoader as a key.
	open sync.Map
	// copies holds, by user, what was last copied from Shared.
	copies sync.Map
}

// New reads the folders under o.Dir. A broken one becomes an unavailable tool.
func New(host *hostfs.Reader, o Options) scope.Provider {
	p := &provider{Options: o}
	p.Reserved = append(slices.Clone(o.Reserved), createName)
	if o.Dir == "" {
		return p
	}
	if o.RuntimeTools {
		// Were it to appear later, a running sandbox would take it for planted and sweep it away.
		p.problem = os.MkdirAll(o.Dir, 0o755)
	}
	if p.problem == nil {
		p.folders, p.problem = readFolders(host, o.Dir)
	}
	return p
}

func (p *provider) SecretNames() (names []string) {
	for _, f := range p.folders {
		names = append(names, f.Secrets...)
	}
	return names
}

func (p *provider) Code() []string {
	if p.Dir == "" {
		return nil // the state folder is hidden already
	}
	code := []string{p.Dir}
	for _, f := range p.folders {
		code = append(code, f.outside...)
	}
	return code
}

func (p *provider) Families() []string { return nil }

func (p *provider) Provide(ctx context.Context, s *scope.Scope, tools *tool.Registry) func() {
	if p.problem != nil {
		p.warn.Do(func() {
			s.Logger.Warn(fmt.Sprintf("cannot use tools_dir: %v", p.problem), "hint", "point it at a folder that this user can read")
		})
	}
	w := &toolLoader{provider: p, scope: s, tools: tools, store: p.local().of(s.User), loaded: map[string]*folder{}}
	if err := tools.RegisterLazily(w.createTool()); err != nil {
		s.Logger.Warn(err.Error())
	}
	names := map[string]string{}
	for _, f := range p.folders {
		p.register(f, names, s, tools)
	}
	if p.Shared != nil {
		s.SyncTools = w.syncFor
	}
	w.start(ctx)
	return nil
}

// register adds a folder's tool. taken maps the names given out so far, spelled for a model, to their folders.
func (p *provider) register(f *folder, taken map[string]string, s *scope.Scope, tools *tool.Registry) {
	t, confinement := f.tool(s)
	family, _, qualified := strings.Cut(f.Name, ":")
	var err error
	switch other, clash := taken[plain(f.Name)]; {
	case !toolName().MatchString(f.Name):
		err = fmt.Errorf("%q is not a tool's name: use up to 64 letters, digits, _ and -, starting with a letter", f.Name)
	case clash:
		err = fmt.Errorf("the name %s belongs to the tool in %s: choose another", f.Name, other)
	case p.reserves(f.Name) || qualified && slices.Contains(p.Options.Families(), family):
		err = fmt.Errorf("the name %s belongs to a built-in or configured tool: choose another", f.Name)
	default:
		if err = tools.Register(t); err == nil {
			taken[plain(f.Name)] = f.dir
			if t.Run != nil {
				s.Confine(f.Name, confinement)
			}
			return
		}
	}
	// It is listed all the same, under a name that cannot be another's.
	t = tool.Tool{Name: "tools_dir:" + escape(filepath.Base(f.dir)), Unavailable: fmt.Sprintf("%s: %v", f.file(), err)}
	if err := tools.Register(t); err != nil {
		s.Logger.Warn(t.Unavailable)
	}
}

// plain spells a name as a model sees it.
func plain(name string) string { return strings.Replace(name, ":", "_", 1) }

func (p *provider) reserves(name string) bool {
	return slices.ContainsFunc(p.Reserved, func(other string) bool { return plain(other) == plain(name) })
}

// owner says whose a created tool's name would be, or returns "" if it is free.
func (p *provider) owner(name string) string {
	if p.reserves(name) {
		return "a built-in or configured tool"
	}
	for _, f := range p.folders {
		if plain(f.Name) == name {
			return "the tool in " + f.dir
		}
	}
	for _, family := range p.Options.Families() {
		if strings.HasPrefix(name, normalName(family)+"_") {
			return "the MCP server " + family
		}
	}
	return ""
}
