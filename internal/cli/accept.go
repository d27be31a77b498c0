package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/tools/mcp"
)

func acceptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "accept SERVER",
		Short: "Accept an MCP server's changed and new tools, and print the difference",
		Args:  oneArgument("name one MCP server", "see mitten tools accept --help"),
	}
	cmd.RunE = addFlags(cmd).runAnywhere(accept)
	return cmd
}

func (s *setup) mcpServer(name string) (config.MCPServer, error) {
	server, ok := s.config.MCPServers[name]
	if ok {
		return server, nil
	}
	err := fmt.Errorf("there is no MCP server named %q", name)
	if len(s.config.MCPServers) == 0 {
		return server, hint.With(err, "name the config that has it with --config")
	}
	return server, hint.With(err, "the servers are %s", strings.Join(slices.Sorted(maps.Keys(s.config.MCPServers)), ", "))
}

func accept(ctx context.Context, s *setup, args []string) error {
	return s.withShared(ctx, func(shared store.Shared) error {
		return s.accept(ctx, mcp.Storage{State: s.state, Shared: shared}, args[0])
	})
}

func (s *setup) accept(ctx context.Context, pins mcp.Storage, name string) error {
	server, err := s.mcpServer(name)
	if err != nil {
		return err
	}
	// What was last seen is what review has shown, so exactly that is accepted.
	// The server is asked only when nothing waits.
	if len(mcp.Changes(ctx, pins, map[string]config.MCPServer{name: server})) == 0 {
		// The other servers stay in the config, which keeps their code read-only.
		s.config.EnabledTools = nil
		err := s.withSession(func(running *session.Session) error {
			if err := running.Ready(ctx); err != nil {
				return err
			}
			if _, err := running.Tool(ctx, mcp.Status(name)); err == nil {
				return fmt.Errorf("nothing was accepted, because %s did not list its tools", name)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	changes, err := mcp.Accept(ctx, pins, name, server)
	if err != nil {
		return err
	}
	for _, change := range changes {
		fmt.Printf("accepted %s\n%s\n", display.ForTerminal(name+":"+change.Tool, ""), display.ForTerminal(change.Diff, "\n"))
	}
	if len(changes) == 0 {
		fmt.Printf("%s has nothing to accept: its tools are as pinned\n", display.ForTerminal(name, ""))
	}
	return nil
}
