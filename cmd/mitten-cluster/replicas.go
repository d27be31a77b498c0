package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/cli"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

func replicasCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "replicas", Short: "List the replicas of a cluster, and forget one that is gone for good",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	load := cli.AddConfigFlags(cmd)
	withDatabase := func(ctx context.Context, use func(*postgres.DB) error) error {
		c, state, err := load()
		if err != nil {
			return err
		} else if c.Cluster == nil {
			return errNoCluster
		}
		db, err := postgres.Open(ctx, postgres.Options{URL: c.Cluster.Database, Folder: state})
		if err != nil {
			return err
		}
		return errors.Join(use(db), db.Close())
	}
	list := &cobra.Command{Use: "list", Short: "List the replicas, and how full each is", Args: cobra.NoArgs}
	asJSON := list.Flags().Bool("json", false, "print a JSON array")
	list.RunE = func(cmd *cobra.Command, _ []string) error {
		return withDatabase(cmd.Context(), func(db *postgres.DB) error { return listReplicas(cmd.Context(), db, *asJSON) })
	}
	cmd.AddCommand(list, &cobra.Command{
		Use: "forget NAME", Short: "Give up on a replica's volume, so that others take its sessions", Args: cobra.ExactArgs(1),
		Long: `Give up on a replica's volume, so that others take its sessions. Each goes back
to its newest copy in the object store, or starts empty if it has none. This is
refused while the replica's lease holds.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withDatabase(cmd.Context(), func(db *postgres.DB) error { return forgetReplica(cmd.Context(), db, args[0]) })
		},
	})
	return cmd
}

func listReplicas(ctx context.Context, db *postgres.DB, asJSON bool) error {
	all, err := db.ReplicasCounted(ctx)
	if err != nil {
		return err
	} else if asJSON {
		return json.NewEncoder(os.Stdout).Encode(all)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tADDRESS\tSESSIONS\tMEMORY\tDESCRIPTORS\tDISK")
	for _, r := range all {
		state := "up"
		if !r.Live {
			state = "down"
		} else if r.Leaving {
			state = "leaving"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d/%d\t%.0f%%\t%.0f%%\t%.0f%%\n", display.ForTerminal(r.Name, ""), state, display.ForTerminal(r.Address, ""),
			r.Sessions, r.MaxSessions, 100*r.Memory, 100*r.Descriptors, 100*r.Disk)
	}
	return table.Flush()
}

func forgetReplica(ctx context.Context, db *postgres.DB, name string) error {
	lost, err := db.ForgetReplica(ctx, name)
	if _, held := errors.AsType[*postgres.HeldError](err); held {
		return hint.With(err, "stop that process, and wait until mitten-cluster replicas list shows it as down")
	} else if errors.Is(err, store.ErrNotFound) {
		return hint.With(fmt.Errorf("there is no replica %.80q", name), "mitten-cluster replicas list lists them")
	} else if err != nil {
		return err
	}
	_, err = fmt.Printf("forgot %s; sessions that go back to their newest copy in the object store: %d\n", name, lost)
	return err
}
