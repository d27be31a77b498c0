package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
)

// hostsFlags say which remembered hosts a command sees.
type hostsFlags struct {
	state     stateFlags
	workspace string
}

func hostsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hosts",
		Short: "List the hosts that are remembered for workspaces, and revoke them",
		Example: `  mitten hosts
  mitten hosts revoke files.example.com --workspace .`,
		Args: noArguments,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	f := new(hostsFlags)
	f.state.addTo(cmd, "the state `DIR` that remembers them")
	cmd.PersistentFlags().Var(text{&f.workspace}, "workspace", "only those remembered for `DIR` (default: all)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hosts, err := f.list(cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(append([]store.Host{}, hosts...))
		case len(hosts) == 0:
			report("no host is remembered", "")
		}
		for _, h := range hosts {
			fmt.Printf("%s, allowed by %s on %s\n", describeHost(h), display.Escape(h.By, ""), h.Given.Format(time.DateOnly))
		}
		return nil
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "revoke HOST",
		Short: "Forget a host, which running sessions lose at their next call",
		Args:  oneArgument("revoke needs one host", "mitten hosts lists them"),
		RunE:  func(cmd *cobra.Command, args []string) error { return f.revoke(cmd.Context(), args[0]) },
	})
	return cmd
}

func describeHost(h store.Host) string {
	return display.Escape(fmt.Sprintf("%s for %s in %s", h.Host, h.User, h.Workspace), "")
}

func (f *hostsFlags) list(ctx context.Context) (hosts []store.Host, err error) {
	err = withState(f.state, false, func(db store.Store) error {
		hosts, err = db.RememberedHosts(ctx, "", "")
		return err
	})
	if errors.Is(err, errNoState) {
		return nil, nil
	} else if err != nil || f.workspace == "" {
		return hosts, err
	}
	dir, err := absolute(f.workspace)
	return slices.DeleteFunc(hosts, func(h store.Host) bool { return h.Workspace != hostfs.Real(dir) }), err
}

// revoke takes a host without a port for all of its ports.
func (f *hostsFlags) revoke(ctx context.Context, host string) error {
	named, parseErr := policy.ParseDestination(host)
	hosts, err := f.list(ctx)
	if err = cmp.Or(parseErr, err); err != nil {
		return err
	}
	hosts = slices.DeleteFunc(hosts, func(h store.Host) bool {
		d, _ := policy.ParseDestination(h.Host) // one that does not parse opens nothing
		return d != named && (d.Host != named.Host || named.Port != policy.WebPorts)
	})
	if len(hosts) == 0 {
		return hint.With(fmt.Errorf("%v is not remembered", named), "mitten hosts lists those that are; give it the --state of the Mitten that asked")
	}
	return withState(f.state, false, func(db store.Store) error {
		for _, h := range hosts {
			if err := db.ForgetHost(ctx, h); err != nil {
				return err
			}
			fmt.Println("revoked " + describeHost(h))
		}
		return nil
	})
}
