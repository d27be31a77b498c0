package session

import (
	"context"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/mcp"
	"github.com/mitten/mitten/internal/tools/network"
	"github.com/mitten/mitten/tool"
)

// provide gives a new session its own tools. Those that take time to load wait
// until they are needed, so a call of a built-in starts no server.
func (s *Session) provide() {
	s.tools, s.loaded = s.runtime.tools.Overlay(s.runtime.sandbox.families...), make(chan struct{})
	var loads []func()
	for _, p := range s.runtime.sandbox.providers {
		if load := p.Provide(s.life, s.scope, s.tools); load != nil {
			loads = append(loads, load)
		}
	}
	finish := func() {
		var loading sync.WaitGroup
		for _, load := range loads {
			loading.Go(load)
		}
		loading.Wait()
		if s.life.Err() == nil {
			s.runtime.checkNames.Do(s.checkNames)
		}
		close(s.loaded)
	}
	s.load = sync.OnceFunc(func() { s.scope.Tasks.Go(finish) })
	if len(loads) == 0 {
		s.load = func() {}
		finish()
	}
}

// checkNames warns of settings that name no tool.
func (s *Session) checkNames() {
	for _, unmatched := range s.tools.Unmatched() {
		s.scope.Logger.Warn("enabled_tools: "+unmatched.Message, "hint", unmatched.Hint)
	}
	for _, warning := range s.runtime.rules.Check(s.tools.List()) {
		s.scope.Logger.Warn(warning)
	}
}

// Tools lists the session's tools by name, as far as they have loaded. Those
// whose Unavailable is set should not be shown to a model.
func (s *Session) Tools() []tool.Entry {
	s.load()
	entries := s.tools.List()
	for i, entry := range entries {
		entries[i] = s.judge(entry)
		if d, denied := s.alwaysDenied(entry); denied {
			entries[i].Unavailable = d.By + " denies every call"
		}
	}
	return entries
}

// Ready waits until every custom tool and MCP server has loaded, or has failed to.
func (s *Session) Ready(ctx context.Context) error {
	s.load()
	// Not ctx: a caller that will wait no longer for slow servers still lists the other tools.
	if err := s.syncTools(s.life, ""); err != nil {
		return err
	}
	select {
	case <-s.loaded:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Session) syncTools(ctx context.Context, name string) error {
	if s.scope.SyncTools == nil {
		return nil
	}
	return s.scope.SyncTools(ctx, name)
}

// WatchTools calls changed whenever [Session.Tools] may have changed, until
// stop is called.
func (s *Session) WatchTools(changed func()) (stop func()) {
	stopTools, stopHosts := s.tools.Watch(changed), s.access.Watch(changed) // an open host can make a tool available
	return func() {
		stopTools()
		stopHosts()
	}
}

// Tool finds a tool by either name. It waits for one that may still be loading.
func (s *Session) Tool(ctx context.Context, name string) (tool.Entry, error) {
	if err := s.syncTools(ctx, name); err != nil {
		return tool.Entry{}, err
	}
	entry, err := s.tools.Lookup(name)
	if err == nil {
		return s.judge(entry), nil
	}
	changed := make(chan struct{}, 1)
	defer s.tools.Watch(func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})()
	for waiting := true; ; {
		if entry, err = s.tools.Lookup(name); err == nil {
			return s.judge(entry), nil
		} else if !waiting {
			return s.failedServer(name, err)
		}
		s.load()
		select {
		case <-changed:
		case <-s.loaded:
			waiting = false
		case <-ctx.Done():
			waiting = false
		}
	}
}

// failedServer returns the entry that says why a name's server has no tools, or else unknown.
func (s *Session) failedServer(name string, unknown error) (tool.Entry, error) {
	for _, family := range s.runtime.sandbox.families {
		if strings.HasPrefix(name, family+":") || strings.HasPrefix(name, family+"_") {
			if status, err := s.tools.Lookup(mcp.Status(family)); err == nil {
				return status, nil
			}
		}
	}
	return tool.Entry{}, unknown
}

// judge marks a tool that cannot work under the session's policy.
func (s *Session) judge(entry tool.Entry) tool.Entry {
	if entry.Unavailable == "" && entry.Needs != nil {
		entry.Unavailable = entry.Needs(s.reach())
	} else if entry.Unavailable == "" && entry.Name == network.Name {
		entry.Unavailable = s.judgeRequest()
	}
	return entry
}

// Loaded lists the tools that have loaded, and starts no more.
func (s *Session) Loaded() []tool.Entry { return s.tools.List() }

// Confinement returns the sandbox of a tool that has one of its own, or nil.
func (s *Session) Confinement(name string) *scope.Confinement {
	own := s.scope.Confinement(name)
	if own != nil {
		// A program may since have put a tool of its own over that name.
		if _, err := s.runtime.tools.Lookup(name); err == nil {
			return nil
		}
	}
	return own
}
