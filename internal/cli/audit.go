package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/tool"
)

var auditOutcomes = []string{
	"ok", audit.Started, string(tool.Denied), string(tool.ApprovalRequired), string(tool.InvalidArguments),
	string(tool.UnknownTool), string(tool.NotFound), string(tool.Timeout), string(tool.LimitExceeded),
	string(tool.Unavailable), string(tool.Failed), string(tool.Internal),
	audit.Succeeded, audit.NonzeroExit, audit.Unsuccessful,
}

type auditFlags struct {
	state                 stateFlags
	since, until, session string
	filter                audit.Filter
	asJSON, follow        bool
}

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show the record of calls, oldest first",
		Example: `  mitten audit --since 1h --outcome denied
  mitten audit --outcome nonzero_exit --search 'npm test'
  mitten audit --tool 'fs:*' --limit 20 --follow
  mitten audit verify`,
		Args: noArguments,
	}
	f, set := new(auditFlags), cmd.Flags()
	set.SortFlags = false
	set.Var(text{&f.since}, "since", "only calls from `TIME` on: 1h or 7d ago, 2030-01-31, or 2030-01-31T09:00:00Z")
	set.Var(text{&f.until}, "until", "only calls before `TIME`")
	set.Var(text{&f.filter.Tool}, "tool", "only tools that match `GLOB`, in either spelling")
	set.Var(text{&f.filter.User}, "user", "only calls by the user `NAME`")
	set.Var(text{&f.filter.Outcome}, "outcome", "only calls with this `OUTCOME`: ok, started or an error code; or, by the exit code too, succeeded, nonzero_exit or unsuccessful")
	set.Var(text{&f.session}, "session", "only calls in the session with this `ID`, or with this name on the server")
	set.Var(text{&f.filter.Search}, "search", "only calls with `TEXT`, in any case, in their arguments, error, hosts or ids")
	set.IntVarP(&f.filter.Limit, "limit", "n", 0, "only the newest `N` calls")
	set.BoolVarP(&f.follow, "follow", "f", false, "go on to print each call as it ends")

	cmd.PersistentFlags().BoolVar(&f.asJSON, "json", false, "print JSON, one object a line")
	f.state.addTo(cmd, "the `DIR` that keeps the record", "workspace")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkPersistentFlagDirname("state")
	_ = cmd.RegisterFlagCompletionFunc("outcome", cobra.FixedCompletions(auditOutcomes, cobra.ShellCompDirectiveNoFileComp))

	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.list(cmd.Context()) }
	cmd.AddCommand(auditVerifyCommand(f))
	return cmd
}

func (f *auditFlags) list(ctx context.Context) error {
	if err := f.finishFilter(time.Now()); err != nil {
		return err
	}
	db, err := f.open(f.follow)
	if errors.Is(err, errNoTrail) {
		reportError(err)
		return nil
	} else if err != nil {
		return err
	}
	defer db.Close()
	if f.filter.Sessions, err = audit.SessionIDs(ctx, db, f.filter.User, f.session); err != nil {
		return err
	}

	trail, out := audit.New(db, audit.Retention{}), bufio.NewWriter(os.Stdout)
	line := auditLine
	if f.asJSON {
		line = auditJSON
	}
	write := func(r audit.Record) error {
		_, err := fmt.Fprintln(out, line(r))
		if f.follow {
			return out.Flush()
		}
		return err
	}
	if !f.follow {
		return cmp.Or(trail.List(ctx, f.filter, write), out.Flush())
	}
	ctx, stop := untilStopped(ctx)
	defer stop()
	if err := trail.Follow(ctx, f.filter, write); ctx.Err() == nil {
		return err
	}
	return nil
}

var errNoTrail = errors.New("no call has been recorded")

func (f *auditFlags) open(create bool) (store.Store, error) {
	db, err := openState(f.state, create)
	if errors.Is(err, errNoState) {
		return nil, hint.With(fmt.Errorf("%w: %v", errNoTrail, err), "if the calls used another state folder, name it with --state")
	}
	return db, err
}

func (f *auditFlags) finishFilter(now time.Time) (err error) {
	if f.filter.Since, err = parseMoment("--since", f.since, now); err != nil {
		return err
	}
	if f.filter.Until, err = parseMoment("--until", f.until, now); err != nil {
		return err
	}
	switch outcome := f.filter.Outcome; {
	case f.until != "" && f.filter.Until.Before(f.filter.Since):
		return hint.With(fmt.Errorf("--since %s is later than --until %s", f.since, f.until), "swap them")
	case f.filter.Limit < 0:
		return hint.With(fmt.Errorf("--limit: %d is negative", f.filter.Limit), "write how many of the newest calls to show, or 0 for all")
	case len(f.filter.Search) > audit.MaxSearch:
		return hint.With(fmt.Errorf("--search: the text has more than %d bytes", audit.MaxSearch), "look for a part of it")
	case outcome != "" && !slices.Contains(auditOutcomes, outcome):
		return hint.With(fmt.Errorf("--outcome: there is no outcome %q", outcome), "write one of %s", strings.Join(auditOutcomes, ", "))
	}
	return nil
}

// parseMoment reads a length of time before now, or a date with or without a
// time. One that names no zone is local, as in the listing.
func parseMoment(flag, value string, now time.Time) (time.Time, error) {
	if value == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(value); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	if number, ok := strings.CutSuffix(value, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(days)), nil
		}
	}
	for _, layout := range []string{"2006-01-02T15:04:05Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(value, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, hint.With(fmt.Errorf("%s: %q is not a time", flag, value), "write how long ago, such as 90m or 7d, or a date, such as 2030-01-31 or 2030-01-31T09:00:00Z")
}
