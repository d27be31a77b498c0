// Package cli is the mitten command: its flags, output and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/cli/headstart"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
)

// Main runs the command that args name, and returns its exit code.
func Main(args []string) int {
	defer headstart.End()
	// Left alone, a write to a closed stdout would end the program before it
	// has closed its sandboxes.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	root := rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if !errors.Is(err, syscall.EPIPE) {
		reportError(err)
	}
	if cmd.Name() == "run" {
		return exitRunFailed
	}
	return 1
}

// exitCode ends the program once all there is to say has been said.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "mitten",
		Short: "Carry out an agent's tool calls, confined by the kernel",
		Example: `  mitten run -- make test
  mitten call fs:read_file path=README.md
  mitten mcp --workspace ~/project`,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cobra.ArbitraryArgs,
		RunE:          unknownCommand,
	}
	// Not cobra's own: any template makes the linker keep every exported method of every type.
	root.Flags().BoolP("version", "v", false, "version for mitten")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(runCommand(), callCommand(), historyCommand(), diffCommand(), undoCommand(), pruneCommand(), imageCommand(), toolsCommand(), mcpCommand(), serveCommand(), tokenCommand(), approvalsCommand(), hostsCommand(), doctorCommand(), reviewCommand(), auditCommand(), initCommand(), versionCommand())
	if extension != nil {
		root.Use = "mitten-cluster"
		root.AddCommand(extension.Commands...)
	}
	completeNoFiles(root)
	return root
}

// completeNoFiles keeps a shell from offering files as arguments, which only run takes.
func completeNoFiles(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.ValidArgsFunction == nil && cmd.Name() != "run" {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		completeNoFiles(cmd)
	}
}

func unknownCommand(root *cobra.Command, args []string) error {
	if asked, _ := root.Flags().GetBool("version"); asked {
		_, err := fmt.Println("mitten", version())
		return err
	} else if len(args) == 0 {
		return root.Help()
	}
	var names []string
	for _, cmd := range root.Commands() {
		names = append(names, cmd.Name())
	}
	err := fmt.Errorf("unknown command %q", args[0])
	if near := display.Nearest(args[0], names); near != "" {
		return hint.With(err, "did you mean mitten %s?", near)
	}
	return hint.With(err, "to run a program, write mitten run -- %s; mitten --help lists the commands", args[0])
}

func usageError(cmd *cobra.Command, err error) error {
	return hint.With(err, "see %s --help", cmd.CommandPath())
}

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, fmt.Errorf("%s takes no argument, but got %q", cmd.Name(), args[0]))
	}
	return nil
}

func oneArgument(problem, fix string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return hint.With(errors.New(problem), "%s", fix)
		}
		return nil
	}
}

// stopSignals are the signals that ask a program to end, without those that
// Mitten was started to ignore, as under nohup.
func stopSignals() []os.Signal {
	all := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	return slices.DeleteFunc(all, signal.Ignored)
}

// untilStopped returns a context that ends at the first stop signal, so that
// the caller can close its session. A second signal ends the program at once.
func untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, stopSignals()...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
