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

	"github.com/mitten/mitten/internal/cli/headstart"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/sandbox"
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
when it is not found. There is no time limit unless one is given.

The run is one record in mitten audit, and mitten undo takes its changes back.`,
		Example: `  mitten run -- go test ./...
  mitten run --image debian:12 -- cat /etc/os-release
  mitten run --read ~/datasets --memory 2GiB --timeout 10m -- python3 train.py`,
	}
	f := addFlags(cmd)
	publish := cmd.Flags().StringArray("publish", nil, "open the sandbox's `[HOSTPORT:]PORT` on the host's loopback")
	// Flags after the program's name are the program's.
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return hint.With(errors.New("run needs a command"), "for a shell in the sandbox, write mitten run -- bash")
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
	r, err := s.planRun(ctx)
	if err != nil {
		return err
	}

	// Listen before the sandbox exists, so that an early signal waits for the
	// command instead of ending Mitten halfway through the set-up.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, stopSignals()...)
	defer close(signals)
	defer signal.Stop(signals)

	// Opening the audit trail takes some milliseconds, so it overlaps the sandbox's start.
	opened := make(chan runStore, 1)
	go func() { opened <- s.openForRun(ctx) }()
	sb, err := sandbox.Start(ctx, r.policy, r.options...)
	headstart.End()
	db := <-opened
	defer db.close()
	if err != nil {
		return err
	} else if db.err != nil {
		return errors.Join(db.err, sb.Close())
	}
	if sb, err = withRemembered(ctx, db.hosts, sb, r); err != nil {
		return err
	}
	reportNotices(sb, r.told)
	if err := publishPorts(sb, publish); err != nil {
		return errors.Join(err, sb.Close())
	}

	command := sb.Command(ctx, args[0], args[1:]...)
	endRecord, err := s.recordRun(ctx, db.Store, command, r.redactor)
	if err != nil {
		return errors.Join(unrecordedRun(err), sb.Close())
	}
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	finishTerminal := relayTerminal(command)
	flush := redactStreams(command, r.redactor)
	teller := tellDenials(command, r.redactor)
	err = runWithSignals(command, signals)
	// The store and the sandbox both wait for the kernel as they close.
	recorded := make(chan error, 1)
	go func() {
		defer db.close()
		recorded <- endRecord(err)
	}()
	// Close first: the terminal's output ends only when no process holds it open.
	closeErr := sb.Close()
	flush()
	teller.stop()
	shown := finishTerminal()
	if err := <-recorded; err != nil {
		reportError(fmt.Errorf("cannot complete the audit record: %w", err))
	}
	reportNotices(sb, r.told)

	if start, ok := errors.AsType[*sandbox.StartError](err); ok {
		report(r.redactor.String(start.Error()), startHint(command))
		return exitCode(cmp.Or(start.Code, exitRunFailed))
	}
	exit, _ := errors.AsType[*sandbox.ExitError](err)
	limit, _ := errors.AsType[*sandbox.LimitError](err)
	if err != nil && exit == nil && limit == nil {
		return err
	}
	if closeErr != nil {
		reportError(closeErr)
	}
	// What goes to a terminal bypasses the supervisor, which reads only pipes.
	for _, denial := range append(command.Denials(), sb.DenialsIn(shown)...) {
		teller.tell(denial)
	}
	for _, note := range command.Notes() {
		report(note, "")
	}
	if left := command.Left(); len(left) > 0 {
		report(describeStrays(left, r.redactor), "a sandbox ends with its command; end a command line with wait to let them finish")
	}
	return reportExit(exit, limit)
}

func runWithSignals(command *sandbox.Cmd, signals <-chan os.Signal) error {
	if err := command.Start(); err != nil {
		return err
	}
	go func() {
		for sig := range signals {
			// This fails only when the command has ended, which Wait reports.
			_ = command.Signal(sig.(syscall.Signal))
		}
	}()
	return command.Wait()
}

func startHint(c *sandbox.Cmd) string {
	if denials := c.Denials(); len(denials) > 0 {
		return denials[0].Hint
	} else if len(c.Args) == 1 && strings.ContainsAny(c.Args[0], " |;&") {
		return "run takes a program and its arguments; for a command line, write mitten run -- sh -c '…'"
	}
	return ""
}

func reportNotices(sb *sandbox.Sandbox, told map[string]bool) {
	for _, notice := range sb.Notices() {
		if !told[notice] {
			told[notice] = true
			report(notice, "")
		}
	}
}

// reportExit tells of a limit, if the command met one, and returns the exit code.
func reportExit(exit *sandbox.ExitError, limit *sandbox.LimitError) exitCode {
	switch {
	case exit != nil:
		return exitCode(exit.Code)
	case limit == nil:
		return 0
	}
	report(limit.Error(), limit.Hint)
	if limit.Limit == "timeout" {
		return exitTimeout
	}
	return exitCode(limit.Code)
}

func describeStrays(left []string, redactor *redact.Redactor) string {
	const shown = 3
	var names []string
	for _, stray := range left[:min(shown, len(left))] {
		names = append(names, fmt.Sprintf("%.60s", redactor.String(stray)))
	}
	if len(left) > shown {
		names = append(names, "…")
	}
	if len(left) == 1 {
		return "ended 1 process that was left running: " + names[0]
	}
	return fmt.Sprintf("ended %d processes that were left running: %s", len(left), strings.Join(names, ", "))
}
