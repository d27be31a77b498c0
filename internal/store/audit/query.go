package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// Filter picks calls. A zero field picks any.
type Filter struct {
	// Since is included and Until is not. They apply to when a call began.
	Since, Until time.Time
	// Tool is a glob, for either spelling of the name.
	Tool, User string
	// Outcome is a record's, or [Succeeded], [NonzeroExit] or [Unsuccessful].
	Outcome string
	// Sessions are ids.
	Sessions []string
	// Search is text, in any case, in a call's arguments, error, hosts or ids.
	Search string
	// Limit keeps that many of the newest.
	Limit int
}

// List passes visit each call that f picks, oldest first, until visit fails.
func (l *Log) List(ctx context.Context, f Filter, visit func(Record) error) error {
	_, err := l.list(ctx, f, visit)
	return err
}

func (l *Log) list(ctx context.Context, f Filter, visit func(Record) error) (asOf store.Position, err error) {
	if !doublestar.ValidatePattern(f.Tool) {
		return nil, hint.With(fmt.Errorf("%q is not a glob", f.Tool), "write a tool's name, or a pattern such as fs:*")
	}
	pick := store.CallFilter{User: f.User, Outcome: f.storedOutcome(), Open: f.Outcome == Started}
	if f.readsBodies() {
		pick.Keep = f.hasBody
	}
	pick.Since, pick.Until = f.span()
	if pick.AsOf, err = l.db.LastEntries(ctx); err != nil {
		return nil, err
	}
	if f.Tool != "" {
		names, err := l.db.CalledTools(ctx)
		if err != nil {
			return nil, err
		}
		if pick.Tools = slices.DeleteFunc(names, func(name string) bool { return !f.hasTool(name) }); len(pick.Tools) == 0 {
			return pick.AsOf, nil
		}
	}
	return pick.AsOf, l.db.Calls(ctx, pick, f.Limit, func(c store.Call) error { return pass(c, visit) })
}

// Follow is [Log.List], and then passes each further call when it has its
// outcome, or when it begins if f asks for [Started]. It goes on until ctx ends,
// and waits for a database that goes away.
func (l *Log) Follow(ctx context.Context, f Filter, visit func(Record) error) error {
	seen, err := l.list(ctx, f, visit)
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
		if seen, err = l.catchUp(ctx, f, seen, visit); errors.Is(err, store.ErrUnavailable) {
			err = nil
		}
	}
	return err
}

// catchUp returns how far it got, even if it fails.
func (l *Log) catchUp(ctx context.Context, f Filter, seen store.Position, visit func(Record) error) (store.Position, error) {
	const step = 1024
	ends, err := l.db.LastEntries(ctx)
	for i, last := range ends {
		if i == len(seen) {
			seen = append(seen, 0)
		}
		for ; seen[i] < last; seen[i] = min(seen[i]+step, last) {
			calls, err := l.db.CallsSettled(ctx, i+1, seen[i], min(seen[i]+step, last), f.Outcome == Started)
			for _, c := range calls {
				if err == nil && f.has(c) {
					err = pass(c, visit)
				}
			}
			if err != nil {
				return seen, err
			}
		}
	}
	return seen, err
}

func (f Filter) span() (since, until int64) {
	since, until = math.MinInt64, math.MaxInt64
	if !f.Since.IsZero() {
		since = f.Since.UnixMicro()
	}
	if !f.Until.IsZero() {
		until = f.Until.UnixMicro()
	}
	return since, until
}

func (f Filter) has(c store.Call) bool {
	since, until := f.span()
	return since <= c.Time && c.Time < until &&
		(f.User == "" || f.User == c.User) &&
		(f.storedOutcome() == "" || f.storedOutcome() == cmp.Or(c.Outcome, Started)) &&
		(f.Tool == "" || f.hasTool(c.Tool)) &&
		(!f.readsBodies() || f.hasBody(c))
}

func (f Filter) hasTool(name string) bool {
	// A name is not a path: a star must match its slashes too.
	flat := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	glob, name := flat(f.Tool), flat(name)
	return doublestar.MatchUnvalidated(glob, name) || doublestar.MatchUnvalidated(glob, strings.Replace(name, ":", "_", 1))
}

// pass decodes a call for visit.
func pass(c store.Call, visit func(Record) error) error {
	r, err := decode(c)
	if err != nil {
		return err
	}
	return visit(r)
}

func decode(c store.Call) (Record, error) {
	var body struct {
		opening
		ending
	}
	err := json.Unmarshal([]byte(c.Body), &body)
	if err == nil && c.EndBody != "" {
		err = json.Unmarshal([]byte(c.EndBody), &body)
	}
	if err != nil {
		return Record{}, hint.With(fmt.Errorf("the call at entry %d of the audit trail is damaged: %v", c.Seq, err), "mitten audit verify checks the whole trail; --since and --until read around the call")
	}
	return Record{
		ID: body.ID, Time: time.UnixMicro(c.Time), User: c.User, Session: body.Session, Workspace: body.Workspace, Tool: c.Tool,
		Arguments: body.Arguments, ArgumentsSHA256: body.ArgumentsSHA256, ArgumentsBytes: body.ArgumentsBytes,
		Decision: body.Decision, DecidedBy: body.DecidedBy, ApprovalID: body.ApprovalID, Traceparent: body.Traceparent,
		Outcome: cmp.Or(c.Outcome, Started), Error: body.Error, ExitCode: body.ExitCode, Duration: body.Duration,
		Reached: body.Reached, Refused: body.Refused,
	}, nil
}
