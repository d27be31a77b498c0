package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
)

// Extension is all that mitten-cluster adds to mitten.
type Extension struct {
	// Commands join the usual ones. [AddConfigFlags] finds their config.
	Commands []*cobra.Command
	// OpenStore takes the place of the state folder's database, for a config with cluster:. replica says that a shared server asks.
	OpenStore func(ctx context.Context, c *config.Config, state string, replica bool) (store.Store, error)
	// Serve may add to the options of serve, with or without cluster:. The store is open and the state folder
	// claimed, but neither runtime nor server exists. stop is called once both have closed.
	Serve func(ctx context.Context, o *server.Options, runtime *session.Options) (stop func() error, err error)
	// Checks adds to the doctor's.
	Checks func(ctx context.Context, c *config.Config, state string) []box.Check
}

// extension is nil in mitten. Which program this is never changes once a command runs.
var extension *Extension

// MainWith is [Main] for mitten-cluster.
func MainWith(e Extension, args []string) int {
	extension = &e
	return Main(args)
}

// AddConfigFlags gives a command, and those beneath it, --config and --state. load returns what they come to.
func AddConfigFlags(cmd *cobra.Command) (load func() (c *config.Config, state string, err error)) {
	f := new(stateFlags)
	f.addTo(cmd, "the state `DIR`")
	return f.load
}

// refuseClusterKeys keeps mitten from quietly doing without what only mitten-cluster has.
func refuseClusterKeys(c *config.Config) error {
	if extension != nil || c.Cluster == nil && c.Serve.OIDC == nil {
		return nil
	}
	key := "cluster:"
	if c.Cluster == nil {
		key = "serve.oidc"
	}
	return hint.With(errors.New(c.Path+" has "+key+", which mitten does not know"), "run mitten-cluster in its place, with the same arguments")
}
