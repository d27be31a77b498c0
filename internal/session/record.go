package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/internal/store/sqlite"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

// state is the open state database.
type state struct {
	db    store.Store
	log   *audit.Log
	queue approval.Queue
}

// state opens the database on first use, so that listing tools needs none. After a failure it tries again.
func (rt *Runtime) state() (*state, error) {
	rt.opening.Lock()
	defer rt.opening.Unlock()
	if rt.stateClosed {
		return nil, errors.New("the runtime is closed")
	}
	if rt.opened == nil {
		db := rt.options.Store
		if db == nil {
			var err error
			if db, err = sqlite.Open(rt.sandbox.State); err != nil {
				return nil, err
			}
		}
		rt.opened = &state{db, audit.New(db, audit.Retention(rt.options.Config.Audit)), approval.Queue{DB: db}}
		if err := rt.opened.queue.Sweep(context.Background()); err != nil {
			rt.options.Logger.Error("cannot record the calls that were waiting when Mitten stopped", "error", err)
		}
	}
	return rt.opened, nil
}

func (rt *Runtime) closeState() error {
	rt.opening.Lock()
	defer rt.opening.Unlock()
	opened := rt.opened
	rt.opened, rt.stateClosed = nil, true
	if opened == nil || rt.options.Store != nil {
		return nil
	}
	return opened.db.Close()
}

func unrecorded(err error) error {
	cause, fix := hint.Split(err)
	if errors.Is(err, store.ErrFenced) {
		fix = "try again shortly"
	}
	return tool.Errorf(tool.Unavailable, "the call did not run, because its audit record cannot be written: %s", cause).
		WithHint("%s", cmp.Or(fix, "choose another state folder with --state"))
}

// openRecord writes the call down before it can have any effect.
func (c *call) openRecord(ctx context.Context) error {
	c.fillRecord()
	if err := c.state.log.Begin(ctx, &c.record); ctx.Err() != nil && err != nil {
		return c.interruption(ctx)
	} else if err != nil {
		if !errors.Is(err, store.ErrFenced) {
			c.state = nil // nor can the refusal be recorded now
		}
		return unrecorded(err)
	}
	c.begun = true
	if c.Begun != nil {
		c.Begun()
	}
	c.releaseHold()
	return nil
}

// holdRecord sets aside the record that stands if Mitten is killed while the call waits for a person.
func (c *call) holdRecord() (err error) {
	c.fillRecord()
	r := c.record
	r.Decision, r.Outcome, r.Error = "pending", string(tool.Unavailable), "Mitten stopped while this call waited for approval, so it never ran"
	if c.release, err = c.state.queue.Hold(r); err != nil {
		return unrecorded(err)
	}
	return nil
}

func (c *call) releaseHold() {
	if c.release != nil {
		c.release()
		c.release = nil
	}
}

// refuseClosed readies the record of a call to a session that has ended. A closed runtime has no trail to write to.
func (c *call) refuseClosed() {
	s := c.session
	c.decided("deny", "mitten")
	c.state, _ = s.runtime.state()
	if len(s.runtime.sandbox.secrets) > 0 && !s.redacts.Load() {
		c.args = nil
	}
}

// recordClose records that a session was ended for a reason, and by whom.
func (s *Session) recordClose(by, why string) {
	state, err := s.runtime.state()
	if err == nil {
		err = state.log.SessionClosed(context.Background(), audit.Record{User: s.user, Session: s.id, Workspace: s.Workspace(), DecidedBy: by}, why)
	}
	if err != nil {
		s.scope.Logger.Error("cannot record the end of a session", "session", s.id, "error", err)
	}
}

func (c *call) fillRecord() {
	redactor, args := c.session.scope.Redactor(), c.args
	if c.result.Tool == shell.ExecName {
		args = withoutCredentials(args)
	}
	c.record.Tool, c.record.Arguments = redactor.String(c.result.Tool), args
	if redactor != nil && json.Valid(args) {
		c.record.Arguments = redact.JSON(args, redactor.String)
	} else if redactor != nil {
		c.record.Arguments = redactor.Bytes(args)
	}
}

// withoutCredentials keeps out of a record the keys that a program, such as an agent framework, passes to a command in its env.
func withoutCredentials(args json.RawMessage) json.RawMessage {
	var in struct{ Env map[string]string }
	var fields map[string]json.RawMessage
	if json.Unmarshal(args, &in) != nil {
		return args
	}
	found := false
	for name := range in.Env {
		if secrets.NamesCredential(name) {
			in.Env[name], found = "[not recorded]", true
		}
	}
	if !found || json.Unmarshal(args, &fields) != nil {
		return args
	}
	fields["env"], _ = yamlfile.JSON(in.Env) // plain data always encodes
	args, _ = yamlfile.JSON(fields)
	return args
}

// closeRecord adds the outcome, or records a call that never ran. A failure
// here cannot undo the call, so it is logged and the result stands.
func (c *call) closeRecord(ctx context.Context) {
	defer c.releaseHold()
	r := &c.record
	if !c.begun && (r.Decision == "allow" || r.Decision == "approved") {
		r.Decision, r.DecidedBy = "deny", "mitten" // a later step stopped it, not whoever let it pass
	}
	if c.state == nil {
		return
	}
	r.Outcome, r.Duration = "ok", time.Since(r.Time)
	if e := c.result.Error; e != nil {
		r.Outcome, r.Error = string(e.Code), e.Message
	}
	c.recordRules()
	r.Reached, r.Refused, r.ExitCode = c.trace.Summary()
	failed := func(err error) {
		c.session.scope.Logger.Error("cannot complete an audit record", "id", r.ID, "error", err)
	}
	if c.begun && c.RecordBehind && c.state.log.EndBehind(r, failed) {
		return
	}
	write := c.state.log.End
	if !c.begun {
		c.fillRecord()
		write = c.state.log.Refuse
	}
	if err := write(context.WithoutCancel(ctx), r); err != nil {
		failed(err)
	}
}
