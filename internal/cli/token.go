package cli

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Create, list and revoke the tokens of mitten serve",
		Example: `  mitten token create --user build-bot --role agent --expires 90d
  mitten token list
  mitten token revoke k3v7q2mz`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	state := new(stateFlags)
	state.addTo(cmd, "the server's state `DIR`", "workspace")
	cmd.AddCommand(tokenCreateCommand(state), tokenListCommand(state), tokenRevokeCommand(state))
	return cmd
}

func tokenCreateCommand(state *stateFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create --user NAME --role ROLE",
		Short: "Print a new token, which is not shown again",
		Long: `Print a new token, which is not shown again. An agent calls tools in its user's
sessions. An approver also settles that user's approvals. An admin also sees,
settles and stops what every user has. A metrics token reads /metrics, and
nothing else.`,
		Args: noArguments,
	}
	var user, role, expires string
	cmd.Flags().Var(text{&user}, "user", "the `NAME` of its user")
	cmd.Flags().StringVar(&role, "role", token.Agent, "its `ROLE`: agent, approver, admin or metrics")
	cmd.Flags().Var(text{&expires}, "expires", "end it after `TIME`, such as 12h or 90d (default: never)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if user == "" {
			return hint.With(errors.New("a token needs a user"), "name one with --user NAME")
		}
		if err := token.Check(user, role); err != nil {
			return err
		}
		lifetime, ok := config.ParseDuration(expires)
		if expires != "" && !ok {
			return hint.With(fmt.Errorf("--expires: %q is not a length of time above zero", expires), "write it with a unit, as in 12h or 90d")
		}
		return withState(*state, true, func(db store.Store) error {
			secret, _, err := token.Issue(cmd.Context(), db, user, role, lifetime)
			if err == nil {
				_, err = fmt.Println(secret)
			}
			return err
		})
	}
	return cmd
}

func tokenListCommand(state *stateFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the tokens, without their secrets", Args: noArguments}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		tokens := []store.Token{}
		err := withState(*state, false, func(db store.Store) (err error) {
			tokens, err = db.Tokens(cmd.Context())
			return err
		})
		switch {
		case err != nil && !errors.Is(err, errNoState):
			return err
		case *asJSON:
			return printJSON(tokens)
		case len(tokens) == 0:
			report("there are no tokens", "make one with mitten token create, or name the server's --state")
			return nil
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tUSER\tROLE\tCREATED\tSTATE")
		for _, t := range tokens {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", t.ID, t.User, t.Role, t.Created.Format(time.DateTime), tokenState(t))
		}
		return table.Flush()
	}
	return cmd
}

func tokenState(t store.Token) string {
	switch {
	case t.Revoked:
		return "revoked"
	case token.Holds(t) != nil:
		return "expired"
	case t.Expires.IsZero():
		return "good"
	}
	return "good until " + t.Expires.Format(time.DateTime)
}

func tokenRevokeCommand(state *stateFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID",
		Short: "End a token, named by its id or given whole",
		Args:  oneArgument("revoke needs the id of one token", "mitten token list lists them"),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := token.ID(args[0])
			err := withState(*state, false, func(db store.Store) error { return db.RevokeToken(cmd.Context(), id) })
			if errors.Is(err, store.ErrNotFound) || errors.Is(err, errNoState) {
				return hint.With(fmt.Errorf("there is no token %.20q", id), "mitten token list lists them; give it the server's --state")
			} else if err == nil {
				_, err = fmt.Println("revoked " + id)
			}
			return err
		},
	}
}
