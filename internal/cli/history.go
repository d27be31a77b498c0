package cli

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
)

// addPlaceFlags adds the flags that say which workspace, config and state are meant.
func addPlaceFlags(cmd *cobra.Command) *flags {
	shown := []string{"workspace", "config", "state"}
	cmd.Flags().VisitAll(func(own *pflag.Flag) { shown = append(shown, own.Name) })
	f := addFlags(cmd)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains(shown, flag.Name)
	})
	return f
}

// history is every user's, since whoever runs the command owns the state folder.
func (s *setup) history() history.View {
	return history.View{Store: config.HistoryIn(s.config, hostfs.Real(s.state)), Workspace: history.Workspace{Path: hostfs.Real(s.workspace)}}
}

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "history", Short: "List the calls and runs that changed this workspace, newest first", Args: noArguments}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array, with every changed path")
	limit := cmd.Flags().IntP("limit", "n", 0, "only the newest `N`")
	f := addPlaceFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		s, err := f.setUp()
		if err != nil {
			return err
		}
		entries, err := s.history().List(max(*limit, 0))
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(entries)
		case len(entries) == 0 && !config.KeepsHistory(s.config):
			report("history is turned off", "remove history.enabled from the config")
		case len(entries) == 0:
			report("no call has changed "+s.workspace, "")
		}
		out := bufio.NewWriter(os.Stdout)
		for _, e := range entries {
			printEntry(out, e)
		}
		return out.Flush()
	}
	return cmd
}

func printEntry(out io.Writer, e history.Entry) {
	var remarks string
	if e.Undone {
		remarks += "  (undone)"
	}
	if e.Interrupted {
		remarks += "  (interrupted)"
	}
	fmt.Fprintf(out, "%s  %s  %s  %s%s\n", e.ID, e.Time.Local().Format("2006-01-02 15:04:05"), display.ForTerminal(e.Tool, ""), display.ForTerminal(display.Line(e.Summary, 70), ""), remarks)
	printChanges(out, e.Changes, 5)
}

func printChanges(out io.Writer, changes []history.Change, limit int) {
	for _, c := range changes[:min(len(changes), limit)] {
		name := c.Path
		if c.From != "" {
			name = c.From + " -> " + name
		}
		fmt.Fprintf(out, "    %-8s  %s\n", c.Kind, display.ForTerminal(name, ""))
	}
	if len(changes) > limit {
		fmt.Fprintf(out, "    and %d more\n", len(changes)-limit)
	}
}

// printUndone only counts git's own files, as a diff does, since they would bury the rest.
func printUndone(out io.Writer, changes []history.Change) {
	others := slices.DeleteFunc(slices.Clone(changes), func(c history.Change) bool { return strings.Contains("/"+c.Path, "/.git/") })
	printChanges(out, others, 20)
	if ofGit := len(changes) - len(others); ofGit > 0 {
		fmt.Fprintf(out, "    %d of git's own files and folders, under .git\n", ofGit)
	}
}

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [ID | --since ID] [PATH...]",
		Short: "Show what a call changed, as a unified diff",
		Long:  "Show what a call changed, as a unified diff: by default the newest. Paths start at the workspace.",
	}
	var choice history.Choice
	cmd.Flags().Var(text{&choice.Since}, "since", "the call with this `ID`, and all later ones")
	f := addPlaceFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := f.setUp()
		if err != nil {
			return err
		}
		if choice.Paths = args; len(args) > 0 && choice.Since == "" && cmd.ArgsLenAtDash() != 0 && looksLikeID(s.workspace, args[0]) {
			choice.ID, choice.Paths = args[0], args[1:]
		}
		return printDiff(cmd.Context(), s, choice)
	}
	return cmd
}

// looksLikeID reports whether a word has an id's letters, and names no file.
func looksLikeID(workspace, word string) bool {
	_, err := os.Lstat(hostfs.Anchor(workspace, word))
	return err != nil && word != "" && strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

func printDiff(ctx context.Context, s *setup, choice history.Choice) error {
	g, _, err := s.fetchSecrets(ctx)
	if err != nil {
		return err
	}
	view, out := s.history(), bufio.NewWriter(os.Stdout)
	view.Hidden = box.Hides(g.Policy)
	var shown io.Writer = out
	if isTerminal(os.Stdout) {
		shown = terminalSafe{out}
	}
	redacted := g.Secrets.Redactor().Writer(shown)
	return errors.Join(view.Diff(choice, redacted), redacted.Close(), out.Flush())
}

// terminalSafe keeps a file's content from moving the cursor.
type terminalSafe struct{ io.Writer }

func (t terminalSafe) Write(data []byte) (int, error) {
	_, err := io.WriteString(t.Writer, display.ForTerminal(string(data), "\n\t"))
	return len(data), err
}

func undoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo [ID | --since ID]",
		Short: "Take back what a call changed in files",
		Long: `Take back what a call changed in files: by default the newest call that is neither
undone nor an undo. If one of its files has changed since, nothing is changed and the
exit code is 1. An undo is listed in history too, and undoing it is a redo.`,
		Args: cobra.MaximumNArgs(1),
	}
	o, set := history.UndoOptions{}, cmd.Flags()
	set.Var(text{&o.Since}, "since", "the call with this `ID`, and all later ones")
	set.StringArrayVar(&o.Paths, "path", nil, "only this `PATH`, which starts at the workspace")
	set.BoolVar(&o.DryRun, "dry-run", false, "check, list what would change, and change nothing")
	set.BoolVar(&o.Force, "force", false, "replace files that have changed since; undoing the undo gives them back")
	f := addPlaceFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return errors.New("the id is empty; leave it out for the newest call")
		}
		s, err := f.setUp()
		if err != nil {
			return err
		}
		o.ID, o.Author.Call = strings.Join(args, ""), history.Call{ID: rand.Text(), Tool: "undo", User: hostfs.AccountName()}
		done, err := s.undoOnRecord(cmd.Context(), o)
		if _, conflict := errors.AsType[*history.Conflict](err); conflict && !o.Force {
			return hint.With(err, "undo the later calls too with --since, choose other paths with --path, or replace these with --force")
		} else if conflict {
			return hint.With(err, "a link, or files from elsewhere, lie in the way, or a moved file has gone; move them aside, or choose other paths with --path")
		} else if err != nil {
			return err
		}
		out, verb := bufio.NewWriter(os.Stdout), "undid"
		if o.DryRun {
			verb = "would undo"
		}
		for _, c := range done.Calls {
			fmt.Fprintf(out, "%s %s  %s  %s\n", verb, c.ID, display.ForTerminal(c.Tool, ""), display.ForTerminal(display.Line(c.Summary, 70), ""))
		}
		if o.DryRun {
			printChanges(out, done.Changes, len(done.Changes))
		} else {
			printUndone(out, done.Changes)
			fmt.Fprintf(out, "to redo: mitten undo %s\n", o.Author.ID)
		}
		return out.Flush()
	}
	return cmd
}
