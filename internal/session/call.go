package session

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/tool"
)

// CallOptions are what a front end adds to one call.
type CallOptions struct {
	// Approved says that a person has approved the call. Approver is asked in place of the session's.
	Approved bool
	Approver Approver
	// Unattended treats the call as if the session were.
	Unattended bool
	// By names a person who makes the call in the agent's place. That is their approval of it.
	By string
	// Refusal is a person's no to an earlier try of this call.
	Refusal *approval.Refusal
	// Traceparent has been through [trace.Parent].
	Traceparent string
	// Listen is given a command's output as it comes.
	Listen func(stream string, data []byte)
	// Begun is told when the call is on record, and so may have an effect.
	Begun func()
	// RecordBehind lets the result return while its outcome is being written to the audit trail. Readers of the trail wait for that.
	RecordBehind bool
	// Room is how many bytes of output the caller can show its model. Mitten's own tools page or cut theirs to fit.
	Room int
	// Account is the image's user for whom a file call or [Session.Background] is made. With
	// AccountIfAny, the sandbox's own user stands in where there is no such user.
	Account      string
	AccountIfAny bool

	// unlisted is a tool that no model can name, to use in place of any that has the name.
	unlisted *tool.Tool
	// also names another tool whose work the call does. Its rules can ask or deny, but not allow.
	also string
	// unsound says why the arguments, however they parse, are not what the model meant.
	unsound *tool.Error
	// modelID is the id that a model's reply gave the call.
	modelID string
	// untold is the session's, as it was when the request began.
	untold int32
}

// Outcome is a call that has ended. Entry is empty for an unknown tool.
type Outcome struct {
	Entry       tool.Entry
	Confinement *scope.Confinement
	Result      tool.Result
	Start       time.Time
	Took        time.Duration
	Traceparent string
	// Decision and ExitCode are as in the audit record. ModelID is the id that a model's reply gave the call.
	Decision, ModelID string
	ExitCode          *int
}

// call is one call on its way through the steps of [Session.Call].
type call struct {
	CallOptions
	session *Session
	entry   tool.Entry
	args    json.RawMessage
	result  tool.Result

	state  *state
	record audit.Record
	begun  bool // the record is in the trail
	// release ends what holdRecord began.
	release func()
	// endTurn is set while the call has one of the server's turns.
	endTurn func()
	trace   trace.Call
	writes  writes
}

// Call carries out one tool call. Every failure is a result. Ending ctx stops the work.
func (s *Session) Call(ctx context.Context, name string, args json.RawMessage, o CallOptions) tool.Result {
	if o.Approver == nil {
		o.Approver = s.terms.Approver
	}
	o.untold = cmp.Or(o.untold, s.untold.Load())
	c := &call{CallOptions: o, session: s, result: tool.Result{ID: rand.Text(), Tool: name}, args: args}
	c.record = audit.Record{
		ID: c.result.ID, Time: time.Now(), User: s.user, Session: s.id, Workspace: s.Workspace(), Decision: "invalid", Traceparent: o.Traceparent,
	}
	ctx, leave, err := s.enter(ctx)
	if err == nil {
		defer leave()
		err = c.steps(ctx, name)
	} else {
		c.refuseClosed()
	}
	// Every call, refused or not, leaves through here.
	c.result.OK = err == nil
	if err != nil {
		c.result.Error = coded(err)
		addErrno(&c.result)
	}
	// Redact first: a cut could leave half of a value, which nothing recognises.
	redactResult(&c.result, s.scope.Redactor(), c.entry.OwnOutputLimit)
	if !c.entry.OwnOutputLimit {
		capResult(&c.result, int(s.scope.Policy.Limits.Output))
	}
	c.closeRecord(ctx)
	c.addNotice(ctx)
	if s.terms.Observe != nil {
		s.terms.Observe(Outcome{
			Entry: c.entry, Confinement: s.Confinement(c.entry.Name), Result: c.result, Start: c.record.Time, Took: time.Since(c.record.Time),
			Traceparent: o.Traceparent, Decision: c.record.Decision, ModelID: o.modelID, ExitCode: c.record.ExitCode,
		})
	}
	return c.result
}

// steps is the one path to a tool. Each step may refuse the call.
func (c *call) steps(ctx context.Context, name string) (err error) {
	s := c.session
	if c.state, err = s.runtime.state(); err != nil {
		return unrecorded(err)
	}
	// Nothing runs, and no argument is written down, while a value to redact is unknown.
	if _, err := s.scope.Resolve(ctx); err != nil {
		c.args = nil
		if ctx.Err() != nil {
			return c.interruption(ctx)
		}
		return err
	}
	s.redacts.Store(true)

	if c.entry, err = c.find(ctx, name); err == nil {
		c.result.Tool = c.entry.Name
	}
	if c.unsound != nil { // even the name may be cut short
		return c.unsound
	} else if err != nil {
		return err
	}
	if d, denied := s.alwaysDenied(c.entry); denied {
		return c.denyByRule(d)
	}
	if c.entry.Unavailable != "" {
		return tool.Errorf(tool.Unavailable, "%s is unavailable: %s", c.entry.Name, c.entry.Unavailable)
	}

	// From here on the arguments are the call's own, and do not change.
	valid, err := c.entry.Validate(c.args)
	if err != nil {
		return err
	}
	c.args = valid
	if err := c.takeTurn(ctx, false); err != nil {
		return err
	}
	defer c.releaseTurn()

	if s.scope.Origin.Own { // rules on paths need to know where the workspace lies
		if err := s.Prepare(ctx); err != nil {
			return err
		}
	}
	c.decided("deny", "the tool")
	judged := slices.ContainsFunc(c.names(), s.runtime.rules.NeedsPaths)
	handed := &scope.Call{Scope: s.scope, Trace: &c.trace, Listen: c.Listen, Room: c.Room, JudgesPaths: judged, Account: c.Account}
	c.trace.Author, ctx = c.author(ctx, handed), handed.Context(ctx)
	if c.AccountIfAny && fs.LacksAccount(ctx, handed) {
		handed.Account = ""
	}
	intent, err := c.inspect(ctx)
	if err != nil {
		return err
	}
	if intent, err = c.applyRules(intent); err != nil {
		return err
	}
	if err := c.checkGuardrails(ctx); err != nil {
		return err
	}
	if err := c.approve(ctx, intent); err != nil {
		return err
	}
	if err := c.takeTurn(ctx, true); err != nil {
		return err
	}
	handed.EndTurn = c.sharedTurn()
	if err := c.openRecord(ctx); err != nil {
		return err
	}
	if err := c.checkHeld(); err != nil {
		return err
	}
	err = c.closeWrites(ctx, c.run(ctx))
	return cmp.Or(c.checkHeld(), err)
}

// checkHeld keeps a server from running or acknowledging a call in a session that it may no longer own.
func (c *call) checkHeld() (err error) {
	if held := c.session.terms.Held; held != nil {
		if err = held(); err != nil {
			c.result.Output, c.result.Rendered, c.result.Content = nil, "", nil
		}
	}
	return err
}

func (c *call) inspect(ctx context.Context) (tool.Intent, error) {
	if c.entry.Inspect == nil {
		return tool.Intent{}, nil
	}
	return supervise(ctx, c, c.session.scope.Policy.Timeout, func(ctx context.Context) (tool.Intent, error) {
		return c.entry.Inspect(ctx, bytes.Clone(c.args))
	})
}

func (c *call) run(ctx context.Context) error {
	timeout := c.session.scope.Policy.Timeout
	if c.entry.OwnTimeout {
		timeout = 0
	}
	out, err := supervise(ctx, c, timeout, func(ctx context.Context) (output, error) {
		value, err := c.entry.Run(ctx, c.args)
		// Encoding calls the tool's own methods, so it is supervised too.
		return encode(value, err)
	})
	c.result.Output, c.result.Rendered, c.result.Content = out.json, out.text, out.content
	if c.session.Confinement(c.entry.Name) != nil {
		addLeft(&c.result, c.session.scope.AdoptStrays(true))
	}
	return err
}
