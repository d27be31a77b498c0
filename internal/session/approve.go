package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/tools/network"
	"github.com/mitten/mitten/tool"
)

// An Approver asks a person. ctx ends when the request expires. An error is a no.
type Approver func(ctx context.Context, request approval.Request) (approval.Answer, error)

// A person is shown a call's arguments and its preview whole, so both are bounded.
const maxShown, maxPreview = 4 << 20, 8 << 20

// PendingApproval returns a request that one of this session's calls left waiting.
func (s *Session) PendingApproval(ctx context.Context, id string) (approval.Request, error) {
	queue, err := s.queueFor(ctx, id)
	if err != nil {
		return approval.Request{}, err
	}
	return queue.Get(ctx, id)
}

// Settle answers such a request. The same call then passes, or is refused, once.
// Never let an agent reach this method.
func (s *Session) Settle(ctx context.Context, id string, answer approval.Answer) error {
	queue, err := s.queueFor(ctx, id)
	if err != nil {
		return err
	}
	answer.By = cmp.Or(answer.By, s.user)
	return queue.Settle(ctx, id, answer)
}

// queueFor returns the queue, if the request is this user's in this workspace.
func (s *Session) queueFor(ctx context.Context, id string) (approval.Queue, error) {
	state, err := s.runtime.state()
	if err != nil {
		return approval.Queue{}, err
	}
	status, err := state.queue.Status(ctx, id)
	if err == nil && (status.User != s.user || status.Workspace != s.Workspace()) {
		err = store.ErrNotPending
	}
	return state.queue, err
}

// approve gets a person's consent for what the session has none for yet.
func (c *call) approve(ctx context.Context, intent tool.Intent) error {
	if no := c.Refusal; no != nil {
		if err := c.state.queue.Refuse(context.WithoutCancel(ctx), *no); err != nil {
			c.session.scope.Logger.Error("cannot end a request that was declined", "id", no.Request.ID, "error", err)
		}
		c.record.ApprovalID = no.Request.ID
		return c.declined(no.Answer)
	}
	if c.By != "" {
		c.decided("approved", c.By)
		return c.conclude(ctx, false)
	}
	if c.Unattended || c.session.Unattended() {
		c.Approver, intent.Asks = nil, c.dropUndoable(intent.Asks)
	}
	if len(intent.Asks) == 0 {
		return nil
	}
	if c.Approved {
		c.decided("approved", c.session.user+", in advance")
		return c.conclude(ctx, false)
	}
	asks, by, err := c.ungranted(ctx, intent.Asks)
	if err != nil {
		return err
	} else if len(asks) == 0 {
		c.decided("approved", by+", for the session")
		return c.conclude(ctx, true)
	}
	answer, err := c.ask(ctx, intent, asks)
	if err == nil {
		err = c.conclude(ctx, false)
	}
	if err != nil {
		return err
	} else if !answer.Approve {
		return c.declined(answer)
	}
	c.decided("approved", answer.By)
	return nil
}

func (c *call) declined(answer approval.Answer) error {
	c.decided("deny", cmp.Or(answer.By, c.session.user))
	return tool.Errorf(tool.Denied, "a person declined this call: %s", cmp.Or(answer.Reason, "no reason was given")).
		WithHint("do not try it again, or by another tool, unless they ask for it")
}

// conclude ends the requests that earlier tries of this call left, so that nobody
// is asked about what is past. With noWins set, a no to one beats a yes for the session.
func (c *call) conclude(ctx context.Context, noWins bool) error {
	id, no, err := c.state.queue.Conclude(ctx, c.identity(), noWins)
	if err != nil {
		return c.queueFailure(ctx, err)
	}
	c.record.ApprovalID = cmp.Or(c.record.ApprovalID, id)
	if no != nil {
		return c.declined(*no)
	}
	return nil
}

// identity is the same for each try of a call, whatever has changed around it.
func (c *call) identity() string {
	hash, _ := approval.Bind(c.session.user, c.session.place(), c.entry.Name, c.args) // the arguments are valid JSON
	return hash
}

// place identifies the workspace: by its id, or else by its path with links resolved.
func (s *Session) place() string {
	place, _ := filepath.EvalSymlinks(s.Workspace())
	return cmp.Or(s.terms.WorkspaceID, place)
}

func (c *call) queueFailure(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return c.interruption(ctx)
	case errors.Is(err, store.ErrTooManyPending):
		return tool.Errorf(tool.LimitExceeded, "%d approvals are waiting already", store.MaxPending).
			WithHint("a person must settle some first: mitten approvals lists them")
	}
	return tool.Errorf(tool.Unavailable, "cannot keep the request for approval: %v", err)
}

// ask finds an answer that was left for this call, or gets one from the
// approver, or leaves the request waiting.
func (c *call) ask(ctx context.Context, intent tool.Intent, asks []tool.Ask) (approval.Answer, error) {
	request, binding, err := c.request(ctx, intent, asks)
	if err != nil {
		return approval.Answer{}, err
	}
	id, left, err := c.state.queue.Claim(ctx, binding, request, c.Approver == nil)
	if err == nil && left == nil && c.Approver != nil {
		answer, failed := c.askNow(ctx, request, binding, asks)
		if !errors.Is(failed, approval.ErrNobody) {
			return answer, failed
		}
		id, left, err = c.state.queue.Claim(ctx, binding, request, true)
	}
	if err != nil {
		return approval.Answer{}, c.queueFailure(ctx, err)
	}
	c.record.ApprovalID = cmp.Or(id, request.ID)
	if left == nil {
		c.decided("pending", c.record.DecidedBy)
		return approval.Answer{}, required(request, c.record.ApprovalID, asks)
	}
	left.By = cmp.Or(left.By, c.session.user)
	return *left, c.grant(ctx, request, *left)
}

// askNow waits for the approver, and checks that a yes is still for what the call would do.
func (c *call) askNow(ctx context.Context, request approval.Request, binding string, asks []tool.Ask) (approval.Answer, error) {
	c.record.ApprovalID = request.ID
	if err := c.holdRecord(); err != nil {
		return approval.Answer{}, err
	}
	c.releaseTurn()
	answer, err := c.wait(ctx, request, asks)
	granted := errors.Is(err, approval.ErrGranted)
	switch {
	case ctx.Err() != nil:
		return approval.Answer{}, c.interruption(ctx)
	case errors.Is(err, approval.ErrNobody):
		return approval.Answer{}, err
	case errors.Is(err, store.ErrUnavailable):
		c.decided("deny", "mitten")
		return approval.Answer{}, c.queueFailure(ctx, err)
	case err != nil && !granted:
		c.decided("deny", "no answer")
		return approval.Answer{}, tool.Errorf(tool.Denied, "nobody approved this call: %v", err)
	}
	answer.By = cmp.Or(answer.By, c.session.user)
	if !answer.Approve && !granted {
		return answer, nil
	}
	if err := c.grant(ctx, request, answer); err != nil {
		return approval.Answer{}, err
	}
	if err := c.takeTurn(ctx, true); err != nil {
		return approval.Answer{}, err
	}

	// While the person read the diff, the file may have changed, or a link may have.
	intent, err := c.inspect(ctx)
	if err == nil {
		intent, err = c.applyRules(intent)
	}
	if err != nil {
		return approval.Answer{}, err
	}
	if granted {
		if asks, by, err := c.ungranted(ctx, intent.Asks); err != nil || len(asks) == 0 {
			return approval.Answer{Approve: true, By: cmp.Or(by, answer.By) + ", for the session"}, err
		}
	} else if _, now, err := c.request(ctx, intent, asks); err != nil || now == binding {
		return answer, err
	}
	return approval.Answer{}, tool.Errorf(tool.Denied, "what this call would change is no longer what was approved").
		WithHint("look at it again, then repeat the call")
}

// wait returns the approver's answer, or approval.ErrGranted once a yes for the session covers the call.
func (c *call) wait(ctx context.Context, request approval.Request, asks []tool.Ask) (approval.Answer, error) {
	asking, stop := c.untilGranted(ctx, asks)
	defer stop()
	var nobody, outage atomic.Bool // supervise rewords errors
	answer, err := supervise(asking, c, time.Until(request.Expires), func(ctx context.Context) (approval.Answer, error) {
		answer, err := c.Approver(ctx, request)
		nobody.Store(errors.Is(err, approval.ErrNobody) && ctx.Err() == nil)
		outage.Store(errors.Is(err, store.ErrUnavailable))
		return answer, errors.Join(err, ctx.Err()) // a late yes is none
	})
	// An answer that the queue took in time counts, however late it reached the call.
	kept, _ := c.state.queue.Status(ctx, request.ID)
	taken := kept.State == store.Used && kept.Answer != nil
	switch {
	case taken && !kept.Implied:
		return *kept.Answer, nil
	case taken, err != nil && errors.Is(context.Cause(asking), approval.ErrGranted):
		return approval.Answer{}, approval.ErrGranted
	case nobody.Load():
		return approval.Answer{}, approval.ErrNobody
	case outage.Load():
		return approval.Answer{}, store.ErrUnavailable
	}
	return answer, err
}

// request words the call for a person, and hashes all that their answer will hold for.
func (c *call) request(ctx context.Context, intent tool.Intent, asks []tool.Ask) (r approval.Request, binding string, err error) {
	var preview tool.Preview
	if c.entry.Preview != nil && len(c.args) <= maxShown {
		preview, err = supervise(ctx, c, c.session.scope.Policy.Timeout, func(ctx context.Context) (tool.Preview, error) {
			return c.entry.Preview(ctx, bytes.Clone(c.args))
		})
		if err != nil {
			return r, "", err
		}
	}
	return c.word(intent, asks, preview, c.identity())
}

// word makes the request. identity is shared by those that one decision ends.
func (c *call) word(intent tool.Intent, asks []tool.Ask, preview tool.Preview, identity string) (r approval.Request, binding string, err error) {
	if len(c.args) > maxShown {
		return r, "", tool.Errorf(tool.LimitExceeded, "this call needs approval, and its arguments are too large to show: the limit is 4MiB")
	}
	if len(preview.Text) > maxPreview {
		return r, "", tool.Errorf(tool.LimitExceeded, "this call needs approval, and what it would change is too large to show: the limit is 8MiB").
			WithHint("make the change in smaller parts")
	}
	s, clean := c.session, c.session.scope.Redactor().String
	r = approval.Request{
		ID: approval.NewID(), Tool: c.entry.Name, Arguments: redact.JSON(c.args, clean), User: s.user, Workspace: s.Workspace(),
		Session: s.id, Preview: clean(preview.Text), Expires: time.Now().Add(cmp.Or(s.runtime.options.Config.Approvals.Expiry, approval.DefaultExpiry)),
	}
	r.Rememberable = c.entry.Name == network.Name
	var scopes []string
	grants := map[string]string{}
	for _, ask := range asks {
		scope := clean(cmp.Or(ask.Scope, "every call of "+c.entry.Name))
		r.Reasons, scopes, grants[c.grantKey(ask)] = appendNew(r.Reasons, clean(ask.Reason)), appendNew(scopes, scope), scope
	}
	r.Scope = strings.Join(scopes, ", and ")
	if slices.ContainsFunc(asks, func(ask tool.Ask) bool { return ask.Each }) {
		r.Scope, grants = "", nil
	}
	// The scope is bound too, or a yes for one command could be stretched over a session's worth of another.
	binding, err = approval.Bind(s.user, s.place(), s.scope.Policy, define(c.entry), c.args, intent.Paths, intent.Asks, preview.Basis, r.Scope)
	return approval.For(r, identity, grants), binding, err
}

func required(r approval.Request, id string, asks []tool.Ask) error {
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
