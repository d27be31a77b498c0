package mitten

import (
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/internal/tools/git"
	"github.com/mitten/mitten/internal/tools/process"
	"github.com/mitten/mitten/internal/tools/repl"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/internal/tools/web"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func (rt *Runtime) registerBuiltins() error {
	allowlist := shell.Options{Allow: rt.settings.config.Shell.Allow, Unlisted: rt.settings.config.Shell.Unlisted}
	command := shell.Tool(allowlist)
	command.OwnTimeout = true
	local := append(fs.Tools(), command)
	for i := range local {
		local[i].OwnOutputLimit = true
	}
	all := slices.Concat(local, process.Tools(allowlist), repl.Tools(allowlist), rt.remoteTools(policy.Policy{}))
	for _, t := range all {
		t.Unavailable = "" // each session works this out from its own policy
		// Compiling every schema would be most of a start.
		if err := rt.tools.RegisterLazily(t); err != nil {
			return err
		}
	}
	return nil
}

var gitTools = sync.OnceValue(git.Tools)

// remoteTools returns the git and web tools, marked unavailable where p leaves
// them no way to work.
func (rt *Runtime) remoteTools(p policy.Policy) []tool.Tool {
	tools := slices.Clone(gitTools())
	for i, t := range tools {
		// These need no network, since a remote may be a folder.
		if !p.Spawn && slices.Contains([]string{"git:clone", "git:pull", "git:push"}, t.Name) {
			tools[i].Unavailable = "git starts other programs to reach a remote, which the policy forbids: set policy.allow_spawn"
		}
	}
	urls := rt.settings.config.Web
	return append(tools, web.Tools(web.Options{
		SearchURL: urls.SearchURL, GeocodingURL: urls.GeocodingURL, ForecastURL: urls.ForecastURL,
		BraveKey: rt.searchKey, Network: p.Network, Hosts: p.Hosts,
	})...)
}

// judge marks a built-in that cannot work under the session's policy.
func (s *Session) judge(entry tool.Entry) tool.Entry {
	for _, t := range s.remote {
		// A program may have put a tool of its own under a built-in's name.
		if t.Name == entry.Name && t.Description == entry.Description && entry.Unavailable == "" {
			entry.Unavailable = t.Unavailable
		}
	}
	return entry
}
