package session

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/permit/guardrail"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

// guardrailTimeout binds a guardrail for which the config sets no other.
const guardrailTimeout = 30 * time.Second

func (c *call) decided(decision, by string) { c.record.Decision, c.record.DecidedBy = decision, by }

// names lists the tools whose rules bind the call.
func (c *call) names() []string {
	return slices.DeleteFunc([]string{c.entry.Name, c.entry.Like, c.also}, func(name string) bool { return name == "" })
}

// applyRules returns the intent with the asks that remain. A rule that matches beats the tool's own default.
func (c *call) applyRules(intent tool.Intent) (tool.Intent, error) {
	s := c.session
	subjects := []rules.Call{{Tool: c.entry.Name, User: s.user, Workspace: s.Workspace(), Workdir: s.scope.Workdir(), Args: c.args, Paths: intent.Paths}}
	if like := subjects[0]; c.entry.Like != "" {
		like.Tool, like.Args = c.entry.Like, intent.LikeArguments
		subjects = append(subjects, like)
	}
	if also := subjects[0]; c.also != "" {
		if also.Tool = c.also; s.runtime.rules.Decide(also).Action != "allow" {
			subjects = append(subjects, also)
		}
	}
	var d rules.Decision
	if removal := subjects[0]; len(intent.Removes) > 0 {
		removal.Tool, removal.Args, removal.Paths = "fs:delete", []byte("{}"), map[string][]string{"path": intent.Removes}
		if s.runtime.rules.Decide(removal).Action != "allow" {
			subjects = append(subjects, removal)
		}
	}
	order := []string{"", "allow", "ask", "deny"}
	for i, subject := range subjects {
		if other := s.runtime.rules.Decide(subject); i == 0 || slices.Index(order, other.Action) > slices.Index(order, d.Action) {
			d = other
		}
	}
	c.decided("allow", cmp.Or(d.By, "default"))
	switch d.Action {
	case "deny":
		return intent, c.denyByRule(d)
	case "ask":
		// Each rule asks for itself, or a session's yes to one would silence the rest.
		intent.Asks = slices.Clone(intent.Asks)
		for _, subject := range subjects {
			for _, q := range s.runtime.rules.Questions(subject) {
				intent.Asks = append(intent.Asks, tool.Ask{
					Reason: strings.TrimSuffix(q.By+" asks: "+q.Reason, ": "),
					Scope:  "every " + subject.Tool + " call that " + q.By + " asks about", Each: q.Each,
				})
			}
		}
	case "allow":
		intent.Asks = slices.DeleteFunc(slices.Clone(intent.Asks), func(ask tool.Ask) bool { return !ask.Required })
	}
	return intent, nil
}

// Unattended reports whether no call may wait for a person.
func (s *Session) Unattended() bool {
	return s.runtime.options.Unattended || s.runtime.options.Config.Unattended
}

// dropUndoable returns the asks that an unattended call is left with. Without history, that is all of them.
func (c *call) dropUndoable(asks []tool.Ask) []tool.Ask {
	if len(asks) == 0 || !config.KeepsHistory(c.session.runtime.options.Config) {
		return asks
	}
	asks = slices.DeleteFunc(slices.Clone(asks), func(ask tool.Ask) bool { return ask.Undoable && !ask.Required })
	if len(asks) == 0 {
		c.decided("allow", "unattended")
	}
	return asks
}

// Unrestricted returns an error unless a user may make any call of a file tool. What moves all
// of a session's files at once is no call, so it would be a way round whatever restricts the tool.
func (rt *Runtime) Unrestricted(name, user string) error {
	entry, err := rt.tools.Lookup(name)
	if err != nil {
		return fmt.Errorf("%s is not among enabled_tools", name)
	}
	if d, restricted := rt.rules.Restricts(name, user, !entry.ReadOnly); restricted {
		return fmt.Errorf("%s restricts %s", d.By, name)
	}
	return nil
}

// alwaysDenied returns the rule that denies every call of a tool, if there is one.
func (s *Session) alwaysDenied(entry tool.Entry) (rules.Decision, bool) {
	d, denied := s.runtime.rules.AlwaysDenies(entry.Name, s.user)
	if !denied && entry.Like != "" {
		return s.runtime.rules.AlwaysDenies(entry.Like, s.user)
	}
	return d, denied
}

func (c *call) denyByRule(d rules.Decision) error {
	c.decided("deny", d.By)
	return tool.Errorf(tool.Denied, "%s", strings.TrimSuffix(d.By+" denies this call: "+d.Reason, ": ")).
		WithHint("the operator can change that under rules in the config")
}

func (c *call) checkGuardrails(ctx context.Context) error {
	s := c.session
	name := c.entry.Name
	if c.unlisted != nil && (name == shell.ExecName || name == shell.InputName) { // its arguments are that tool's, and a guardrail knows that name
		name = c.entry.Like
	}
	for _, rail := range s.runtime.options.Guardrails {
		request := guardrail.Request{
			ToolName: name, ToolInput: redact.JSON(bytes.Clone(c.args), s.scope.Redactor().String),
			UserID: s.user, ThreadID: s.id, ToolCallID: c.result.ID, Timestamp: c.record.Time,
		}
		timeout := cmp.Or(s.runtime.options.Config.Guardrail.Timeout, guardrailTimeout)
		decision, err := supervise(ctx, c, timeout+grace, func(ctx context.Context) (guardrail.Decision, error) { return rail.Check(ctx, request) })
		if err == nil && decision.Allow {
			continue
		}
		if ctx.Err() != nil {
			return c.interruption(ctx)
		}
		c.decided("deny", "guardrail")
		if err != nil {
			return tool.Errorf(tool.Denied, "the guardrail failed, so the call is denied: %v", err).WithHint("the operator must repair the guardrail")
		}
		var reasons []string
		for _, reason := range decision.Reasons {
			reasons = appendNew(reasons, strings.Trim(reason.Code+": "+reason.Message, ": "))
		}
		return tool.Errorf(tool.Denied, "the guardrail denies this call: %s", cmp.Or(strings.Join(reasons, "; "), "it gave no reason"))
	}
	return nil
}
