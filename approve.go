package mitten

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/approval"
	"github.com/mitten/mitten/internal/redact"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// ApprovalRequest is a call that waits for a person: its ID, Tool, Arguments,
// User and Workspace, the Reasons why it asks, a Preview such as a diff, the
// Scope of an approval for the session, and when it Expires. Its Text method
// words all that safely for a terminal.
type ApprovalRequest = approval.Request

// Answer is a person's decision: whether to Approve, and ForSession; or a Reason
// for the model; and who it is By. The zero Answer is no.
type Answer = approval.Answer

// An Approver asks a person. ctx ends when the request expires. An error is a no.
type Approver func(ctx context.Context, request ApprovalRequest) (Answer, error)

// maxShown bounds the arguments of a call that needs approval, since a person is shown them whole.
const maxShown = 4 << 20

// PendingApproval returns a request that one of this session's calls left waiting.
func (s *Session) PendingApproval(ctx context.Context, id string) (ApprovalRequest, error) {
	state, err := s.runtime.state()
	if err != nil {
		return ApprovalRequest{}, err
	}
	request, err := state.desk.Get(ctx, id)
	if err == nil && (request.User != s.user || request.Workspace != s.Workspace()) {
		return ApprovalRequest{}, store.ErrNotPending
	}
	return request, err
}

// Settle answers such a request. The same call then passes, or is refused, once.
// Never let an agent reach this method.
func (s *Session) Settle(ctx context.Context, id string, answer Answer) error {
	if _, err := s.PendingApproval(ctx, id); err != nil {
		return err
	}
	state, err := s.runtime.state()
	if err != nil {
		return err
	}
	return state.desk.Settle(ctx, id, answer)
}

// approve gets a person's consent for what the session has none for yet.
func (c *call) approve(ctx context.Context, intent tool.Intent) error {
	if no, refused := approval.RefusalIn(ctx); refused {
		if err := c.state.desk.Withdraw(context.WithoutCancel(ctx), no.Request); err != nil {
			c.session.scope.Logger.Error("cannot withdraw a request that was declined", "id", no.Request.ID, "error", err)
		}
		c.record.ApprovalID = no.Request.ID
		return c.declined(no.Answer)
	}
	if len(intent.Asks) == 0 {
		return nil
	}
	if c.approved {
		c.decided("approved", c.session.user+", in advance")
		return nil
	}
	definition, err := define(c.entry)
	if err != nil {
		return err
	}
	var by string
	asks := slices.DeleteFunc(slices.Clone(intent.Asks), func(ask tool.Ask) bool {
		granter, granted := c.session.grants.Load(c.grantFor(definition, ask))
		if granted = granted && !ask.Each; granted {
			by = granter.(string)
		}
		return granted
	})
	if len(asks) == 0 {
		c.decided("approved", by+", for the session")
		return c.heedEarlierNo(ctx, definition, intent)
	}

	request, answer, err := c.ask(ctx, definition, intent, asks)
	switch {
	case err != nil:
		return err
	case !answer.Approve:
		return c.declined(answer)
	case answer.ForSession && request.Scope != "":
		for _, ask := range asks {
			c.session.grants.Store(c.grantFor(definition, ask), answer.By)
		}
	}
	c.decided("approved", answer.By)
	return nil
}

func (c *call) declined(answer Answer) error {
	c.decided("deny", cmp.Or(answer.By, c.session.user))
	return tool.Errorf(tool.Denied, "a person declined this call: %s", cmp.Or(answer.Reason, "no reason was given")).
		WithHint("do not try it again, or by another tool, unless they ask for it")
}

// heedEarlierNo lets a no to this very call beat a yes for the session.
func (c *call) heedEarlierNo(ctx context.Context, definition string, intent tool.Intent) error {
	request, binding, err := c.request(ctx, definition, intent, intent.Asks)
	if err != nil {
		return nil //nolint:nilerr // Nobody was asked about a call that cannot be shown.
	}
	id, left, err := c.state.desk.Claim(ctx, binding, request, false)
	switch {
	case ctx.Err() != nil:
		return c.interruption(ctx)
	case err != nil:
		return unrecorded(err)
	case left != nil && !left.Approve:
		c.record.ApprovalID = id
		return c.declined(*left)
	}
	return nil
}

// grant is one thing that a person has approved for a whole session.
type grant struct{ definition, scope string }

func define(t tool.Entry) (string, error) {
	return approval.Bind(t.Name, t.Description, t.Parameters, t.Version)
}

// grantFor shares a scope, such as one command, between a tool and those that are like it.
func (c *call) grantFor(definition string, ask tool.Ask) grant {
	if c.entry.Like != "" && ask.Scope != "" {
		if like, err := c.session.tools.Lookup(c.entry.Like); err == nil {
			definition, _ = define(like) // the registry has checked its schema
		}
	}
	return grant{definition, ask.Scope}
}

// ask finds an answer that was left for this call, or gets one from the
// approver, or leaves the request waiting.
func (c *call) ask(ctx context.Context, definition string, intent tool.Intent, asks []tool.Ask) (ApprovalRequest, Answer, error) {
	request, binding, err := c.request(ctx, definition, intent, asks)
	if err != nil {
		return request, Answer{}, err
	}
	id, left, err := c.state.desk.Claim(ctx, binding, request, c.approver == nil)
	switch {
	case errors.Is(err, store.ErrTooManyPending):
		return request, Answer{}, tool.Errorf(tool.LimitExceeded, "%d approvals are waiting already", store.MaxPending).
			WithHint("a person must settle some first: mitten approvals lists them")
	case err != nil:
		return request, Answer{}, tool.Errorf(tool.Unavailable, "cannot keep the request for approval: %v", err)
	case left != nil:
		c.record.ApprovalID, left.By = id, cmp.Or(left.By, c.session.user)
		return request, *left, nil
	case c.approver == nil:
		c.record.ApprovalID = id
		c.decided("pending", c.record.DecidedBy)
		return request, Answer{}, required(request, id, asks)
	}

	c.record.ApprovalID = request.ID
	answer, err := guard(ctx, c, time.Until(request.Expires), func(ctx context.Context) (Answer, error) {
		answer, err := c.approver(ctx, request)
		return answer, errors.Join(err, ctx.Err()) // a late yes is none
	})
	if ctx.Err() != nil {
		return request, Answer{}, c.interruption(ctx)
	} else if err != nil {
		c.decided("deny", "no answer")
		return request, Answer{}, tool.Errorf(tool.Denied, "nobody approved this call: %v", err)
	}
	if answer.By = cmp.Or(answer.By, c.session.user); !answer.Approve {
		return request, answer, nil
	}
	// While the person read the diff, the file may have changed, or a link may have.
	if intent, err = c.inspect(ctx); err != nil {
		return request, Answer{}, err
	}
	if intent, err = c.applyRules(intent); err != nil {
		return request, Answer{}, err
	}
	if _, now, err := c.request(ctx, definition, intent, asks); err != nil || now != binding {
		return request, Answer{}, cmp.Or(err, error(tool.Errorf(tool.Denied, "what this call would change is no longer what was approved").
			WithHint("look at it again, then repeat the call")))
	}
	return request, answer, nil
}

// request words the call for a person, and hashes all that their answer will hold for.
func (c *call) request(ctx context.Context, definition string, intent tool.Intent, asks []tool.Ask) (r ApprovalRequest, binding string, err error) {
	if len(c.args) > maxShown {
		return r, "", tool.Errorf(tool.LimitExceeded, "this call needs approval, and its arguments are too large to show: the limit is 4MiB")
	}
	var preview tool.Preview
	if c.entry.Preview != nil {
		preview, err = guard(ctx, c, c.session.scope.Policy.Timeout, func(ctx context.Context) (tool.Preview, error) {
			return c.entry.Preview(ctx, bytes.Clone(c.args))
		})
		if err != nil {
			return r, "", err
		}
	}
	s, clean := c.session, c.session.scope.Redactor().String
	r = ApprovalRequest{
		ID: approval.NewID(), Tool: c.entry.Name, Arguments: redact.JSON(c.args, clean), User: s.user, Workspace: s.Workspace(),
		Session: s.id, Preview: clean(preview.Text), Expires: time.Now().Add(cmp.Or(s.runtime.settings.config.Approvals.Expiry, approval.DefaultExpiry)),
	}
	var scopes []string
	for _, ask := range asks {
		r.Reasons = appendNew(r.Reasons, clean(ask.Reason))
		scopes = appendNew(scopes, clean(cmp.Or(ask.Scope, "every call of "+c.entry.Name)))
	}
	if !slices.ContainsFunc(asks, func(ask tool.Ask) bool { return ask.Each }) {
		r.Scope = strings.Join(scopes, ", and ")
	}
	// The scope is bound too, or a yes for one command could be stretched over a session's worth of another.
	place, _ := filepath.EvalSymlinks(s.Workspace()) // the policy holds the workspace as it was spelled
	binding, err = approval.Bind(s.user, place, s.scope.Policy, definition, c.args, intent.Paths, intent.Asks, preview.Basis, r.Scope)
	return r, binding, err
}

func required(r ApprovalRequest, id string, asks []tool.Ask) error {
	hints := []string{"a person can run `mitten approvals approve " + id + "`; then repeat this exact call"}
	for _, ask := range asks {
		hints = appendNew(hints, ask.Hint)
	}
	return &tool.Error{
		Code: tool.ApprovalRequired, ApprovalID: id,
		Message: r.Tool + " needs approval: " + strings.Join(r.Reasons, "; "), Hint: strings.Join(hints, "; "),
	}
}

func appendNew(list []string, text string) []string {
	if text == "" || slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}
