package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
)

// errNoState is followed, in an error's text, by the state file that is missing.
var errNoState = errors.New("there is no")

// stateFlags are those of a command, and of those beneath it, that only opens the store or the state folder.
type stateFlags struct{ dir, config string }

// addTo takes the unused flags too, so that a script can pass the same ones to every command.
func (f *stateFlags) addTo(cmd *cobra.Command, usage string, unused ...string) {
	shared := cmd.PersistentFlags()
	shared.Var(text{&f.dir}, "state", usage+" (default: ~/.local/state/mitten)")
	shared.Var(text{&f.config}, "config", "the config `FILE` that names the cluster (default: $MITTEN_CONFIG, or ~/.config/mitten/config.yaml)")
	shared.Lookup("config").Hidden = extension == nil
	for _, name := range unused {
		shared.String(name, "", "has no effect here")
		shared.Lookup(name).Hidden = true
	}
}

func (f *stateFlags) load() (c *config.Config, dir string, err error) {
	dir = config.DefaultState()
	if f.dir != "" {
		if dir, err = absolute(f.dir); err != nil {
			return nil, "", fmt.Errorf("--state: %w", err)
		}
	}
	if extension != nil {
		c, err = (&flags{config: f.config}).findConfig("")
		return c, dir, err
	}
	// Mitten needs nothing from the config here, so a broken one must not keep anyone from revoking a token.
	if c, err := config.Load(cmp.Or(f.config, os.Getenv("MITTEN_CONFIG"), config.DefaultPath())); err == nil && c.Cluster != nil {
		return nil, "", refuseClusterKeys(c)
	}
	return config.Default(), dir, nil
}

// openStore opens the cluster's database, or else the state folder's.
func openStore(ctx context.Context, c *config.Config, state string) (store.Store, error) {
	if c.Cluster != nil {
		return extension.OpenStore(ctx, c, state, false)
	}
	db, err := sqlite.Open(state)
	if err != nil {
		return nil, err
	}
	return db, nil
}

// openState opens the store that the flags name. It leaves no database behind under
// a mistyped name, unless asked to create it.
func openState(f stateFlags, create bool) (store.Store, error) {
	c, dir, err := f.load()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(sqlite.Path(dir)); c.Cluster == nil && dir != "" && !create && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w %s", errNoState, sqlite.Path(dir))
	}
	db, err := openStore(context.Background(), c, dir)
	if err != nil {
		return nil, err
	}
	if err := (approval.Queue{DB: db}).Sweep(context.Background()); err != nil {
		report("cannot record the calls that were waiting when Mitten stopped: "+err.Error(), "")
	}
	return db, nil
}

// withShared gives use a cluster's created tools, pins and logins. On one machine it gives nil, and opens nothing.
func (s *setup) withShared(ctx context.Context, use func(store.Shared) error) error {
	if s.config.Cluster == nil {
		return use(nil)
	}
	db, err := openStore(ctx, s.config, s.state)
	if err != nil {
		return err
	}
	return cmp.Or(use(db.Shared()), db.Close())
}

func withState(f stateFlags, create bool, use func(store.Store) error) error {
	db, err := openState(f, create)
	if err != nil {
		return err
	}
	err = use(db)
	return cmp.Or(err, db.Close())
}
