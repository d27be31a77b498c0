package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/review"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store/sqlite"
	"github.com/mitten/mitten/internal/tools/mcp"
	"github.com/mitten/mitten/internal/tools/network"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func reviewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "review",
		Short: "Show all that the agent may do under this config, and what looks wrong",
		Long: `Show what each tool can read, write, reach and spend, and who approves it; then
what looks wrong, with the fix. Python tools and MCP servers are started,
confined, to learn their definitions.

The exit code is 1 when a finding has the severity error, unless the config
accepts it under review.accept.`,
		Args: noArguments,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the report as JSON")
	f := addFlags(cmd)
	cmd.RunE = f.runAnywhere(func(ctx context.Context, s *setup, _ []string) error {
		found, err := s.review(ctx, "")
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(found)
		} else {
			_, err = fmt.Print(s.reviewHeading(), formatReview(found, screenWidth()))
		}
		if err == nil && !found.OK {
			return exitCode(1)
		}
		return err
	})
	return cmd
}

func (s *setup) review(ctx context.Context, user string) (review.Report, error) {
	// The review speaks for every user, while rules would hide a tool that this one is denied.
	listing := *s.config
	listing.Rules = nil
	// What a session warns of as it opens comes back as findings.
	rt, closeAll, err := s.newRuntime(&listing, slog.New(slog.DiscardHandler))
	if err != nil {
		return review.Report{}, err
	}
	defer closeAll() //nolint:errcheck // it made no call
	running, err := rt.Open(session.Terms{Workspace: s.workspace, User: user})
	if err != nil {
		return review.Report{}, err
	}
	if err := running.Ready(ctx); err != nil {
		return review.Report{}, err
	}
	var remembered []policy.Destination
	if _, err := os.Stat(sqlite.Path(s.state)); err == nil || s.config.Cluster != nil { // a review makes no database
		if remembered, err = running.Remembered(ctx); err != nil {
			return review.Report{}, err
		}
	}
	kept := mcp.Storage{State: s.state, Shared: running.Scope().Shared}
	in := review.Input{
		Config:    s.config,
		Commands:  shell.Allowed(shell.Options{Allow: s.config.Shell.Allow, Unlisted: s.config.Shell.Unlisted}),
		Unmatched: unmatched(s.config.EnabledTools, running.Tools()),
		Changes:   mcp.Changes(ctx, kept, s.config.MCPServers),
		Logins:    mcp.Logins(ctx, kept, s.config.MCPServers),
		Resolve:   hostfs.Real,
	}
	in.Gaps = box.Weaknesses(ctx, s.policy(), s.trial(rt.Sandbox()))
	in.Home, _ = os.UserHomeDir()
	p := s.policy()
	if !s.throwaway {
		if in.Secrets, err = plan.Survey(p, s.state); err != nil {
			in.Secrets.Missed = err.Error()
		}
	}
	p.Network.Allow = slices.Concat(p.Network.Allow, remembered)
	for _, entry := range running.Tools() {
		t := review.Describe(entry, running.Confinement(entry.Name), p, s.config.Web)
		if entry.Name == network.Name {
			t.Remembered = remembered
		}
		in.Tools = append(in.Tools, t)
	}
	return review.Review(in)
}

// unmatched has an error for each glob that names none of a session's tools.
func unmatched(globs []string, entries []tool.Entry) []*tool.Error {
	var names tool.Registry
	for _, entry := range entries {
		_ = names.Register(tool.Tool{Name: entry.Name, Unavailable: "only its name counts"}) // it has been registered once already
	}
	_ = names.Restrict(globs...) // and so have these
	return names.Unmatched()
}

func (s *setup) reviewHeading() string {
	workspace := s.workspace
	if s.throwaway {
		workspace = "any project's folder"
	}
	return fmt.Sprintf("config:    %s\nworkspace: %s\n\n", display.ForTerminal(s.configName(), ""), display.ForTerminal(workspace, ""))
}

func screenWidth() int {
	if width, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil && width > 0 {
		return width
	}
	return 100
}
