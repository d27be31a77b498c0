package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/cli"
	"github.com/mitten/mitten/internal/cluster/importer"
	"github.com/mitten/mitten/internal/cluster/objects"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store/postgres"
)

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import-state DIR",
		Short: "Move a stopped single server's state into the cluster",
		Long: `Move the state folder of a stopped mitten serve into the cluster: tokens,
sessions, checkpoints, approvals, remembered hosts, created tools, pins, logins
and the audit trail. Run it as that server's account, with DIR where it was.

Nothing in DIR is deleted. A name that is taken gets the ending "imported".
After an interruption, run it again. The exit code is 1 if anything is left out.`,
		Example: "  mitten-cluster import-state --config cluster.yaml ~/.local/state/mitten",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return hint.With(errors.New("import-state takes one state folder"), "see mitten-cluster import-state --help")
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	load := cli.AddConfigFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, state, err := load()
		if err != nil {
			return err
		} else if c.Cluster == nil {
			return errNoCluster
		}
		// The first signal lets it remove its copy of state.db, and a second ends it at once.
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop)
		return importState(ctx, c, state, args[0])
	}
	return cmd
}

func importState(ctx context.Context, c *config.Config, state, from string) error {
	bucket, err := objects.Open(c.Cluster.Objects)
	if err != nil {
		return err
	}
	db, err := postgres.Open(ctx, postgres.Options{URL: c.Cluster.Database, Folder: state})
	if err != nil {
		return err
	}
	defer db.Close()
	report, err := importer.Run(ctx, importer.Options{State: from, ToolsDir: c.ToolsFolder(), DB: db, Objects: bucket})
	if err != nil && len(report.Counts) == 0 {
		return err
	}
	unprinted := printImport(report)
	if err != nil {
		return hint.With(fmt.Errorf("the import stopped: %w", err), "run it again to move the rest")
	} else if len(report.Left) > 0 {
		return hint.With(fmt.Errorf("some of %s was not moved", from), "keep that folder; what you can mend, another run moves")
	}
	return unprinted
}

func printImport(report importer.Report) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WHAT\tMOVED\tMOVED EARLIER")
	for _, c := range report.Counts {
		fmt.Fprintf(table, "%s\t%d\t%d\n", c.Kind, c.Moved, c.Earlier)
	}
	for _, line := range report.Conflicts {
		fmt.Fprintln(table, "conflict:", display.ForTerminal(line, ""))
	}
	for _, line := range report.Left {
		fmt.Fprintln(table, "not moved:", display.ForTerminal(line, ""))
	}
	return table.Flush()
}
