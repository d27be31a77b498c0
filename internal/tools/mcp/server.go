// Package mcp offers the tools of other MCP servers. A server that is a program
// runs in a sandbox of its own, and a remote one is reached through a gateway of
// its own. Nothing that a server says is trusted: its replies are bounded, its
// annotations are dropped, and its definitions are pinned on first use.
package mcp

import (
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/config"
)

// server adds to an entry what only a client of it needs.
type server config.MCPServer

const lastWithHandshake = "2025-11-25"

// offers reports whether the entry's filter lets a tool through.
func (s server) offers(name string) bool {
	// A name is not a path: a star must match its slashes too.
	flat := strings.NewReplacer("/", "\x00").Replace
	return s.Tools == nil || slices.ContainsFunc(s.Tools, func(glob string) bool {
		return glob == name || doublestar.MatchUnvalidated(flat(glob), flat(name))
	})
}

func (s server) startTimeout() time.Duration {
	if s.StartTimeout > 0 {
		return time.Duration(s.StartTimeout)
	}
	if packages, _ := s.packages(); len(packages) > 0 {
		return 2 * time.Minute // the first start downloads them
	}
	return 20 * time.Second
}
