package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/tools/custom"
	"github.com/mitten/mitten/tool"
)

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete a tool that tools:create made",
		Args:  oneArgument("remove takes the name of one tool", "see mitten tools remove --help"),
	}
	owner := cmd.Flags().String("user", "", "the `NAME` of the user who made it (default: this account)")
	f := addFlags(cmd)
	cmd.RunE = f.runAnywhere(func(ctx context.Context, s *setup, args []string) error {
		var path string
		err := s.withShared(ctx, func(shared store.Shared) (err error) {
			where := custom.Options{Dir: s.config.ToolsFolder(), State: s.state, Shared: shared}
			path, err = custom.Remove(ctx, where, cmp.Or(*owner, hostfs.AccountName()), args[0])
			return err
		})
		if failure, ok := errors.AsType[*tool.Error](err); ok {
			return hint.With(err, "%s", failure.Hint)
		} else if err != nil && s.config.Cluster != nil {
			return fmt.Errorf("cannot remove %s: %w", args[0], err)
		} else if err != nil {
			return hint.With(fmt.Errorf("cannot remove %s: %w", args[0], err), "the folder that holds %s must be writable", path)
		}
		fmt.Println("removed", display.ForTerminal(path, ""))
		return nil
	})
	return cmd
}
