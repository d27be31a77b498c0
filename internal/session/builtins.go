package session

import (
	"slices"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/internal/tools/git"
	"github.com/mitten/mitten/internal/tools/network"
	"github.com/mitten/mitten/internal/tools/process"
	"github.com/mitten/mitten/internal/tools/repl"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/internal/tools/undo"
	"github.com/mitten/mitten/internal/tools/web"
	"github.com/mitten/mitten/tool"
)

// builtins lists Mitten's own tools. A new family of them is added here.
func (rt *Runtime) builtins() []tool.Tool {
	c := rt.options.Config
	allowlist := rt.allowlist()
	command := shell.Tool(allowlist)
	command.OwnTimeout = true
	local := append(fs.Tools(), command)
	for i := range local {
		local[i].OwnOutputLimit = true
	}
	urls := web.Options{SearchURL: c.Web.SearchURL, GeocodingURL: c.Web.GeocodingURL, ForecastURL: c.Web.ForecastURL, BraveKey: rt.searchKey}
	if config.KeepsHistory(c) {
		local = append(local, undo.Tools()...)
	}
	return slices.Concat(append(local, network.Tool()), process.Tools(allowlist), repl.Tools(allowlist), git.Tools(), web.Tools(urls))
}

func (rt *Runtime) allowlist() shell.Options {
	return shell.Options{Allow: rt.options.Config.Shell.Allow, Unlisted: rt.options.Config.Shell.Unlisted}
}
