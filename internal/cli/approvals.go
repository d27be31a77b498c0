package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/store"
)

// queueFlags say which requests the approvals commands see.
type queueFlags struct {
	state     stateFlags
	workspace string
}

func approvalsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approvals",
		Short: "List the calls that wait for a person, and approve or deny them",
		Example: `  mitten approvals
  mitten approvals show k3v7q2mzx4ab | less
  mitten approvals approve k3v7q2mzx4ab
  mitten approvals deny k3v7q2mzx4ab --reason "keep that file"`,
		Args: noArguments,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	f := new(queueFlags)
	f.state.addTo(cmd, "the state `DIR` of the Mitten that asks")
	cmd.PersistentFlags().Var(text{&f.workspace}, "workspace", "only requests made in `DIR` (default: all)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		requests, err := f.pending(cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(append([]approval.Status{}, requests...))
		case len(requests) == 0:
			report("no call waits for approval", "")
		}
		var list []string
		for _, r := range requests {
			entry := fmt.Sprintf("request %s, which expires in %v\n%s%s\n", r.ID, time.Until(r.Expires).Round(time.Second), r.Text(), r.Story())
			if r.Scope != "" {
				entry += "--session would approve: " + display.Escape(r.Scope, "") + "\n"
			} else if r.Rememberable {
				entry += "--remember would keep these hosts open for the workspace\n"
			}
			list = append(list, entry)
		}
		_, err = os.Stdout.WriteString(strings.Join(list, "\n"))
		return err
	}

	yes, no := approval.Answer{Approve: true}, approval.Answer{}
	approve := f.settleCommand("approve ID", "Let the same call pass once", &yes)
	approve.Flags().BoolVar(&yes.ForSession, "session", false, "approve the request's scope too, from now on, for the session that asked")
	approve.Flags().BoolVar(&yes.Remember, "remember", false, "keep the hosts of a network:request open for its user and workspace")
	deny := f.settleCommand("deny ID", "Refuse the call when it is repeated", &no)
	deny.Flags().StringVar(&no.Reason, "reason", "", "the `TEXT` that the model receives")
	show := f.requestCommand("show ID", "Print one request whole, and what has become of it", func(_ context.Context, _ approval.Queue, r approval.Status) (string, error) {
		return fmt.Sprintf("%s: %s", r.State, r.Story()), nil
	})
	cmd.AddCommand(show, approve, deny)
	return cmd
}

// requestCommand prints the request that its argument names, and then what act says of it.
func (f *queueFlags) requestCommand(use, short string, act func(context.Context, approval.Queue, approval.Status) (string, error)) *cobra.Command {
	return &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              oneArgument(strings.Fields(use)[0]+" needs the id of one request", "mitten approvals lists them"),
		ValidArgsFunction: f.completeID,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := f.withQueue(func(queue approval.Queue) error {
				r, err := queue.Status(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				said, err := act(cmd.Context(), queue, r)
				if err == nil {
					_, err = fmt.Println(r.Text() + said)
				}
				return err
			})
			if errors.Is(err, store.ErrNotPending) {
				return hint.With(fmt.Errorf("%s: %w", args[0], err), "mitten approvals lists those that wait; give it the --state of the Mitten that asks")
			}
			return err
		},
	}
}

func (f *queueFlags) settleCommand(use, short string, answer *approval.Answer) *cobra.Command {
	return f.requestCommand(use, short, func(ctx context.Context, queue approval.Queue, r approval.Status) (string, error) {
		verdict := "denied " + r.ID
		switch {
		case !f.covers(r.Request):
			return "", hint.With(fmt.Errorf("%s was made in %s", r.ID, r.Workspace), "leave out --workspace, or name that folder")
		case answer.ForSession && r.Scope == "":
			return "", hint.With(fmt.Errorf("%s asks each time, so it cannot be approved for a session", r.Tool), "leave out --session")
		case answer.Remember && !r.Rememberable:
			return "", hint.With(fmt.Errorf("a yes to %s cannot be remembered", r.Tool), "leave out --remember")
		case answer.Remember:
			verdict = "approved " + r.ID + ": once its call has run, its hosts stay open for the workspace, until mitten hosts revoke"
		case answer.ForSession:
			verdict = "approved " + r.ID + ", and for its session: " + display.Escape(r.Scope, "")
		case answer.Approve && r.CallWaits:
			verdict = "approved " + r.ID + ": its call goes on"
		case answer.Approve:
			verdict = "approved " + r.ID + ": the same call now passes once"
		}
		answer.By = hostfs.AccountName()
		return verdict, queue.Settle(ctx, r.ID, *answer)
	})
}

func (f *queueFlags) pending(ctx context.Context) (requests []approval.Status, err error) {
	err = f.withQueue(func(queue approval.Queue) error {
		requests, err = queue.Pending(ctx)
		return err
	})
	if errors.Is(err, store.ErrNotPending) {
		return nil, nil
	}
	return slices.DeleteFunc(requests, func(s approval.Status) bool { return !f.covers(s.Request) }), err
}

func (f *queueFlags) covers(r approval.Request) bool {
	if f.workspace == "" {
		return true
	}
	dir, _ := absolute(f.workspace) // a folder that cannot be found covers nothing
	info, err := os.Stat(dir)
	return err == nil && isSame(info, r.Workspace)
}

// withQueue returns ErrNotPending where there is no state file.
func (f *queueFlags) withQueue(use func(approval.Queue) error) error {
	err := withState(f.state, false, func(db store.Store) error { return use(approval.Queue{DB: db}) })
	if errors.Is(err, errNoState) {
		return store.ErrNotPending
	}
	return err
}

func (f *queueFlags) completeID(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	requests, err := f.pending(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var ids []cobra.Completion
	for _, r := range requests {
		if len(args) == 0 && strings.HasPrefix(r.ID, typed) {
			ids = append(ids, cobra.CompletionWithDesc(r.ID, display.Escape(r.Tool, "")))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
