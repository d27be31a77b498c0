package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/policy"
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
	var client, size string
	cmd.Flags().Var(text{&client}, "client", "word results for the client `NAME`: "+strings.Join(mcpserver.ClientNames(), ", ")+" (default: by the name that it sends)")
	cmd.Flags().Var(text{&size}, "result-size", "send each result as text of at most `SIZE`, such as 40KiB (default: what the client shows whole)")
	_ = cmd.RegisterFlagCompletionFunc("client", cobra.FixedCompletions(mcpserver.ClientNames(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if names := mcpserver.ClientNames(); client != "" && !slices.Contains(names, client) {
			return fmt.Errorf("--client: %q is not one of %s", client, strings.Join(names, ", "))
		}
		bytes, err := resultSize(size)
		if err != nil {
			return err
		}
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
			var pulling sync.WaitGroup
			defer pulling.Wait()
			defer stop()
			pulling.Go(func() { // the handshake and the list of tools need no image
				if err := running.Prepare(ctx); err != nil && ctx.Err() == nil {
					reportError(err)
				}
			})
			return mcpserver.ServeStdio(ctx, running, mcpserver.Options{
				Version: version(), Client: client, ResultSize: bytes,
				Setup: fmt.Sprintf("Config: %s. State folder: %s.", s.configName(), s.state),
			})
		})
	}
	return cmd
}

// resultSize reads --result-size. Below the least, a result's notes would leave no room for its output.
func resultSize(flag string) (int, error) {
	if flag == "" {
		return 0, nil
	}
	size, err := policy.ParseSize(flag)
	if err != nil {
		return 0, fmt.Errorf("--result-size: %w", err)
	} else if size < 4*policy.KiB || size > 64*policy.MiB {
		return 0, fmt.Errorf("--result-size: %s is not between 4KiB and 64MiB", flag)
	}
	return int(size), nil
}
