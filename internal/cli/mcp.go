package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/internal/session"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve the tools to an MCP client over stdio",
		Long: `Serve the tools to an MCP client over stdio, as one session. The session, and
all that runs in it, ends when the client closes stdin or Mitten is told to stop.`,
		Example: `  {"mcpServers": {"mitten": {"command": "mitten", "args": ["mcp", "--workspace", "/path/to/project"]}}}`,
		Args:    noArguments,
	}
	f := addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := f.setUp()
		if err != nil {
			return err
		}
		if isTerminal(os.Stdin) {
			report("waiting for MCP messages on stdin", "an MCP client starts this command; to try a tool by hand, use mitten call")
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		return s.withSession(func(running *session.Session) error {
			return mcpserver.ServeStdio(ctx, running, version())
		})
	}
	return cmd
}
