// Mitten-cluster is mitten for several machines, which share PostgreSQL and an object store.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/cli"
)

func main() {
	os.Exit(cli.MainWith(cli.Extension{
		Commands:  []*cobra.Command{replicasCommand(), importCommand()},
		OpenStore: openStore,
		Serve:     serve,
		Checks:    checks,
	}, os.Args[1:]))
}
