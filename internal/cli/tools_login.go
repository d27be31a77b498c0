package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/tools/mcp"
)

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login SERVER",
		Short: "Log in to a remote MCP server with OAuth",
		Long: `Print an address to open in a browser, and wait up to 10 minutes for the answer.
Over ssh, paste the address at which the browser ends.

The tokens are kept in the state folder, and refreshed as they are used.`,
		Args: oneArgument("name one MCP server", "see mitten tools login --help"),
	}
	cmd.RunE = addFlags(cmd).runAnywhere(func(ctx context.Context, s *setup, args []string) error {
		server, err := s.mcpServer(args[0])
		if err != nil {
			return err
		}
		ctx, stop := untilStopped(ctx)
		defer stop()
		return s.withSession(func(running *session.Session) error {
			login, err := mcp.LogIn(ctx, running.Scope(), args[0], server, mcp.Person{In: os.Stdin, Out: os.Stderr})
			if err == nil {
				fmt.Println(display.ForTerminal("logged in to "+args[0]+" "+login.Terms(), ""))
			}
			return err
		})
	})
	return cmd
}

func logoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout SERVER",
		Short: "Delete a remote MCP server's login, and have it revoked",
		Args:  oneArgument("name one MCP server", "see mitten tools logout --help"),
	}
	cmd.RunE = addFlags(cmd).runAnywhere(func(ctx context.Context, s *setup, args []string) error {
		server, err := s.mcpServer(args[0])
		if err != nil {
			return err
		}
		return s.withSession(func(running *session.Session) error {
			had, unrevoked, err := mcp.LogOut(ctx, running.Scope(), args[0], server)
			if name := display.ForTerminal(args[0], ""); had {
				fmt.Println("logged out of", name)
			} else if err == nil {
				fmt.Println(name, "has no login")
			}
			if unrevoked != "" {
				report("the tokens are deleted here, but were not revoked: "+unrevoked, "withdraw Mitten's access in the service's own settings")
			}
			return err
		})
	})
	return cmd
}
