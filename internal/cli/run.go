package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/secrets/redact"
)

// The exit codes of timeout(1), which leave 126 and up to mean what they do in a shell.
const (
	exitTimeout   = 124
	exitRunFailed = 125
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run one command in a fresh sandbox",
		Long: `Run one command in a fresh sandbox, with its streams passed through.

The exit code is the command's own, or 128+N after signal N. It is 124 on a
timeout, 125 when Mitten itself fails, 126 when the program cannot run and 127
when it is not found. There is no time limit unless one is given.`,
		Example: `  mitten run -- go test ./...
  mitten run --read ~/datasets --memory 2GiB --timeout 10m -- python3 train.py`,
	}
	f := addFlags(cmd)
	publish := cmd.Flags().StringArray("publish", nil, "open the sandbox's `[HOSTPORT:]PORT` on the host's loopback")
	// Flags after the program's name are the program's.
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return withHint(errors.New("run needs a command"), "for a shell in the sandbox, write mitten run -- bash")
		}
		s, err := f.setUp()
		if err != nil {
			return err
		}
		return run(cmd.Context(), s, args, *publish)
	}
	return cmd
}

func run(ctx context.Context, s *setup, args, publish []string) error {
	p, options, redactor, err := s.withSecrets(ctx)
	if err != nil {
		return err
	}

	// Listen before the sandbox exists, so that an early signal waits for the
	// command instead of ending Mitten halfway through the set-up.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, stopSignals()...)
	defer signal.Stop(signals)

	if !s.config.TimeoutGiven {
		p.Timeout = 0
	}
	sb, err := box.Start(ctx, p, options)
	if err != nil {
		return err
	}
	told := map[string]bool{}
	reportNotices(sb, told)
	if err := publishPorts(sb, publish); err != nil {
		return errors.Join(err, sb.Close())
	}

	command := box.Command{Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Timeout: p.Timeout}
	finishTerminal := relayTerminal(&command)
	flush := redactStreams(&command, redactor)
	teller := tellDenials(&command, redactor)
	exit, err := spawnAndWait(ctx, sb, command, signals)
	// Close first: the terminal's output ends only when no process holds it open.
	closeErr := sb.Close()
	flush()
	teller.stop()
	shown := finishTerminal()
	reportNotices(sb, told)

	if start, ok := errors.AsType[*box.StartError](err); ok {
		report(redactor.String(start.Message), startHint(start, args))
		return exitCode(cmp.Or(start.Code, exitRunFailed))
	}
	if err != nil {
		return err
	}
	if closeErr != nil {
		reportError(closeErr)
	}
	// What goes to a terminal bypasses the supervisor, which reads only pipes.
	for _, denial := range append(exit.Denials, sb.DenialsIn(shown)...) {
		teller.tell(denial)
	}
	return reportExit(exit, redactor)
}

func spawnAndWait(ctx context.Context, sb *box.Box, c box.Command, signals <-chan os.Signal) (box.Exit, error) {
	process, err := sb.Spawn(ctx, c)
	if err != nil {
		return box.Exit{}, err
	}
	ended := make(chan struct{})
	defer close(ended)
	go func() {
		for {
			select {
			case sig := <-signals:
				// This fails only when the command has just ended, which Wait reports.
				_ = process.Signal(sig.(syscall.Signal))
			case <-ended:
				return
			}
		}
	}()
	return process.Wait()
}

func startHint(err *box.StartError, args []string) string {
	switch {
	case err.Denial != nil:
		return err.Denial.Hint
	case len(args) == 1 && strings.ContainsAny(args[0], " |;&"):
		return "run takes a program and its arguments; for a command line, write mitten run -- sh -c '…'"
	}
	return ""
}

func reportNotices(sb *box.Box, told map[string]bool) {
	for _, notice := range sb.Notices() {
		if !told[notice] {
			told[notice] = true
			report(splitHint(notice))
		}
	}
}

// reportExit says what the command's own output does not, and returns its exit code.
func reportExit(exit box.Exit, redactor *redact.Redactor) exitCode {
	for _, note := range exit.Notes {
		report(note, "")
	}
	if len(exit.Left) > 0 {
		report(describeStrays(exit.Left, redactor), "a sandbox ends with its command; end a command line with wait to let them finish")
	}
	if exit.Limit != nil {
		report(exit.Limit.Message, exit.Limit.Hint)
		if exit.Limit.Name == "timeout" {
			return exitTimeout
		}
	}
	return exitCode(exit.Code)
}

func describeStrays(left []box.Stray, redactor *redact.Redactor) string {
	const shown = 3
	var names []string
	for _, stray := range left[:min(shown, len(left))] {
		names = append(names, fmt.Sprintf("%.60s", redactor.String(stray.Command)))
	}
	if len(left) > shown {
		names = append(names, "…")
	}
	if len(left) == 1 {
		return "ended 1 process that was left running: " + names[0]
	}
	return fmt.Sprintf("ended %d processes that were left running: %s", len(left), strings.Join(names, ", "))
}
