package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
	"github.com/mitten/mitten/tool"
)

// runStore is the store, with what a run needs from it.
type runStore struct {
	store.Store
	// hosts are those that a person has allowed for the workspace.
	hosts []policy.Destination
	err   error
	// close returns once the store is closed, however often it is called.
	close func()
}

// openForRun does all the work in the store that can precede a run's record.
func (s *setup) openForRun(ctx context.Context) runStore {
	db, err := openStore(ctx, s.config, s.state)
	if err != nil {
		return runStore{err: unrecordedRun(err), close: func() {}}
	}
	opened := runStore{Store: db, close: sync.OnceFunc(func() { _ = db.Close() })} // all is committed by then
	// The first write is the slow one, even if it is empty.
	if err := db.WriteChain(ctx, func(store.Chain) error { return nil }); err != nil {
		opened.err = unrecordedRun(err)
	} else {
		opened.hosts, opened.err = s.remembered(ctx, db)
	}
	return opened
}

// recordRun writes a command into the audit trail before it starts, as a call of the tool
// "run" with the id that history gives it. end adds the outcome, which is what its Wait returned.
func (s *setup) recordRun(ctx context.Context, db store.Store, c *sandbox.Cmd, redactor *redact.Redactor) (end func(outcome error) error, err error) {
	var words []string
	for _, word := range c.Args {
		words = append(words, redactor.String(word))
	}
	args, _ := json.Marshal(map[string]any{"command": words[0], "args": words[1:]}) // strings always encode
	r := &audit.Record{
		ID: c.ID(), User: hostfs.AccountName(), Workspace: s.workspace, Tool: "run", Arguments: args, Decision: "allow", DecidedBy: "the command line",
	}
	trail := audit.New(db, audit.Retention(s.config.Audit))
	if err := trail.Begin(ctx, r); err != nil {
		return nil, err
	}
	return func(outcome error) error {
		r.Outcome, r.Duration = "ok", time.Since(r.Time)
		r.Reached, r.Refused = c.Hosts()
		exit, exited := errors.AsType[*sandbox.ExitError](outcome)
		limit, limited := errors.AsType[*sandbox.LimitError](outcome)
		switch {
		case outcome == nil:
			r.ExitCode = new(0)
		case exited:
			r.ExitCode = &exit.Code
		case limited && limit.Limit == "timeout":
			r.Outcome = string(tool.Timeout)
		case limited:
			r.Outcome = string(tool.LimitExceeded)
		default:
			r.Outcome = string(tool.Failed)
		}
		if r.ExitCode == nil {
			r.Error = redactor.String(outcome.Error())
		}
		return trail.End(ctx, r)
	}, nil
}

// undoOnRecord is an undo as a call of the tool "undo". Like any call, it does not happen unless it is recorded.
func (s *setup) undoOnRecord(ctx context.Context, o history.UndoOptions) (done history.Undone, err error) {
	args, _ := json.Marshal(map[string]any{"id": o.ID, "since": o.Since, "paths": o.Paths, "dry_run": o.DryRun, "force": o.Force}) // plain data always encodes
	r := &audit.Record{
		ID: o.Author.ID, User: o.Author.User, Workspace: s.workspace, Tool: o.Author.Tool, Arguments: args, Decision: "allow", DecidedBy: "the command line",
	}
	db, err := openStore(ctx, s.config, s.state)
	trail := audit.New(db, audit.Retention(s.config.Audit))
	if err == nil {
		defer db.Close()
		err = trail.Begin(ctx, r)
	}
	if err != nil {
		return done, fmt.Errorf("nothing was undone, because the audit record cannot be written: %w", err)
	}
	done, err = s.history().Undo(o)
	if r.Outcome, r.Duration = "ok", time.Since(r.Time); err != nil {
		r.Outcome, r.Error = string(tool.Failed), err.Error()
	}
	if err := trail.End(ctx, r); err != nil {
		reportError(fmt.Errorf("cannot complete the audit record: %w", err))
	}
	return done, err
}

func unrecordedRun(err error) error {
	return fmt.Errorf("the command did not run, because its audit record cannot be written: %w", err)
}
