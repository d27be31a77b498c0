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
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/store"
)

// queueFlags say which requests the approvals commands see.
type queueFlags struct{ state, workspace string }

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
	f, shared := new(queueFlags), cmd.PersistentFlags()
	shared.Var(text{&f.state}, "state", "the state `DIR` of the Mitten that asks (default: ~/.local/state/mitten)")
	shared.Var(text{&f.workspace}, "workspace", "only requests made in `DIR` (default: all)")
	// A request carries all there is to know. The flag is taken so that one set of flags serves every command.
	shared.String("config", "", "has no effect here")
	shared.Lookup("config").Hidden = true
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
			}
			list = append(list, entry)
		}
		_, err = os.Stdout.WriteString(strings.Join(list, "\n"))
		return err
	}

	var yes, no approval.Answer
	yes.Approve = true
	approve := f.settleCommand("approve ID", "Let the same call pass once", &yes)
	approve.Flags().BoolVar(&yes.ForSession, "session", false, "approve the request's scope too, from now on, for the session that asked")
	deny := f.settleCommand("deny ID", "Refuse the call when it is repeated", &no)
	deny.Flags().StringVar(&no.Reason, "reason", "", "the `TEXT` that the model receives")
	cmd.AddCommand(f.showCommand(), approve, deny)
	return cmd
}

func (f *queueFlags) showCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show ID",
		Short:             "Print one request whole, and what has become of it",
		ValidArgsFunction: f.completeID,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return hint.With(errors.New("show needs the id of one request"), "mitten approvals lists them")
			}
			err := f.withQueue(func(queue approval.Queue) error {
				s, err := queue.Status(cmd.Context(), args[0])
				if err == nil {
					_, err = fmt.Printf("%s%s: %s\n", s.Text(), s.State, s.Story())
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
	return &cobra.Command{
		Use:               use,
		Short:             short,
		ValidArgsFunction: f.completeID,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return hint.With(fmt.Errorf("%s needs the id of one request", cmd.Name()), "mitten approvals lists them")
			}
			answer.By = approval.AccountName()
			r, err := f.settle(cmd.Context(), args[0], *answer)
			if errors.Is(err, store.ErrNotPending) {
				return hint.With(fmt.Errorf("%s: %w", args[0], err), "mitten approvals lists those that wait; give it the --state of the Mitten that asks")
			} else if err != nil {
				return err
			}
			verdict := "denied " + r.ID
			if answer.ForSession {
				verdict = "approved " + r.ID + ", and for its session: " + display.Escape(r.Scope, "")
			} else if answer.Approve && r.CallWaits {
				verdict = "approved " + r.ID + ": its call goes on"
			} else if answer.Approve {
				verdict = "approved " + r.ID + ": the same call now passes once"
			}
			_, err = fmt.Println(r.Text() + verdict)
			return err
		},
	}
}

func (f *queueFlags) settle(ctx context.Context, id string, answer approval.Answer) (r approval.Status, err error) {
	err = f.withQueue(func(queue approval.Queue) error {
		if r, err = queue.Status(ctx, id); err != nil {
			return err
		}
		if !f.covers(r.Request) {
			return hint.With(fmt.Errorf("%s was made in %s", id, r.Workspace), "leave out --workspace, or name that folder")
		}
		if answer.ForSession && r.Scope == "" {
			return hint.With(fmt.Errorf("%s asks each time, so it cannot be approved for a session", r.Tool), "leave out --session")
		}
		return queue.Settle(ctx, id, answer)
	})
	return r, err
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
