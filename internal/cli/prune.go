package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/history"
)

func pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Free the history, home folders and layers that nothing needs any more",
		Long: `Free the history that is beyond its bounds, the history and home folders of
workspaces that are gone, the layers that no image, checkpoint or session needs,
and the boot files that no microVM is using. With --history, also free all
history of this workspace.`,
		Args: noArguments,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "list what would be freed, and free nothing")
	whole := cmd.Flags().Bool("history", false, "also free this workspace's history, so that none of its calls can be undone")
	cmd.RunE = addPlaceFlags(cmd).runAnywhere(func(_ context.Context, s *setup, _ []string) error {
		view, verb := s.history(), "freed"
		var chosen []history.Workspace
		if *whole && s.throwaway {
			return errors.New("--history needs a workspace: go to a project's folder, or name one with --workspace DIR")
		} else if *whole {
			chosen = append(chosen, view.Workspace)
		}
		if *dryRun {
			verb = "would free"
		}
		freed, err := view.Store.Prune(*dryRun, chosen...)
		for _, f := range freed {
			fmt.Printf("%s %s of history for %s: %s\n", verb, history.Size(f.Bytes), display.ForTerminal(f.Workspace, ""), f.Why)
		}
		homes, failed := box.PruneHomes(s.state, *dryRun)
		for _, h := range homes {
			fmt.Printf("%s %s of a home folder for %s: its workspace is gone\n", verb, history.Size(h.Bytes), display.ForTerminal(h.Workspace, ""))
		}
		layers, stuck := freeLayers(s.state, *dryRun)
		bootBytes, kept := box.PruneBootFiles(s.state, *dryRun)
		if bootBytes > 0 {
			fmt.Printf("%s %s of microVMs' boot files: the next start makes them again\n", verb, history.Size(bootBytes))
		}
		if err = errors.Join(err, failed, stuck, kept); len(freed)+len(homes) == 0 && !layers && bootBytes == 0 && err == nil {
			fmt.Println("nothing to free")
		}
		return err
	})
	return cmd
}
