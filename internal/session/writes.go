package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// maxNamed bounds the paths that one question names.
const maxNamed = 20

// writes is what a call has changed, and what it may. The broker's requests reach it from other goroutines.
type writes struct {
	mu    sync.Mutex
	parts []*history.Part
	// ended says that the call has returned, though what it started may go on writing.
	ended bool
	// answer is a person's to an earlier try of the call, for the rules in answered. It is looked up at the first need.
	looked   bool
	answer   *approval.Answer
	answered []string
	// refused holds, by rule, what the call was kept from writing for want of a yes.
	refused map[string][]protect.Refusal
	by      string
	// id is that of the request that was answered.
	id string
	// asking and denying name the rules on writes that have held the call back.
	asking, denying []string
}

// author describes the call to the sandboxes that work for it.
func (c *call) author(ctx context.Context, handed *scope.Call) *history.Author {
	s := c.session
	return &history.Author{
		Call:  history.Call{ID: c.result.ID, Tool: c.entry.Name, Summary: summary(c.args, s.scope.Redactor().String), User: s.user, Session: s.id},
		Rules: s.scope.OnHost(c.writeRules()),
		Lifts: func(r protect.Refusal) bool {
			return handed.IsCleared(r.Key) || r.Asker == protect.AnyTool && c.lifts(context.WithoutCancel(ctx), r)
		},
		Refused: c.noteRule,
		Wrote: func(p *history.Part) {
			s.scope.Seen.Follow(p)
			c.writes.mu.Lock()
			defer c.writes.mu.Unlock()
			if p != nil && !c.writes.ended {
				c.writes.parts = append(c.writes.parts, p)
			}
		},
	}
}

func (c *call) writeRules() (globs []protect.Glob) {
	for _, name := range c.names() {
		globs = append(globs, c.session.runtime.rules.Writes(name, c.session.user, c.session.Workspace())...)
	}
	return globs
}

// noteRule takes only the name of one of the call's own rules, since a refusal may come from the sandbox.
func (c *call) noteRule(r protect.Refusal) {
	if r.Kind != protect.Ruled {
		return
	}
	globs, w := c.trace.Author.Rules, &c.writes
	at := slices.IndexFunc(globs, func(g protect.Glob) bool { return g.Refusal.Key == r.Key })
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case at < 0:
	case globs[at].Refusal.Asker == protect.Nobody:
		w.denying = appendNew(w.denying, r.Key)
	default:
		w.asking = appendNew(w.asking, r.Key)
	}
}

// recordRules names those rules in the call's record.
func (c *call) recordRules() {
	w, r := &c.writes, &c.record
	w.mu.Lock()
	asking, denying := strings.Join(w.asking, ", "), strings.Join(w.denying, ", ")
	w.mu.Unlock()
	if asking != "" && r.Outcome == string(tool.ApprovalRequired) {
		c.decided("pending", asking)
	}
	if denying != "" && r.Outcome == string(tool.Denied) {
		c.decided("deny", denying)
	} else if denying != "" { // a command goes on after a write has failed
		r.DecidedBy += "; a write was denied by " + denying
	}
}

// summary picks the argument that says most about a call.
func summary(args json.RawMessage, clean func(string) string) string {
	var in struct {
		Command, Path, Code, Message, Ref string
		Args                              []string
	}
	_ = json.Unmarshal(args, &in) // a tool's own arguments may have other types
	text := cmp.Or(strings.TrimSpace(in.Command+" "+strings.Join(in.Args, " ")), in.Path, in.Code, in.Message, in.Ref)
	if text == "" {
		text = string(redact.JSON(args, clean))
	}
	return display.Line(clean(text), 200)
}

// writeBinding is what a yes to a call's writes holds for, and tells its requests from those about the call itself.
func (c *call) writeBinding() string {
	binding, _ := approval.Bind("writes", c.identity(), c.session.scope.Policy) // plain data always encodes
	return binding
}

// lifts reports whether a person lets the call write what a rule asks about.
func (c *call) lifts(ctx context.Context, r protect.Refusal) bool {
	w := &c.writes
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.Approved || c.By != "" {
		w.by = cmp.Or(c.By, c.session.user+", in advance")
		return true
	}
	if !w.looked {
		w.looked = true
		// Should the queue fail, the write is refused, and the request that follows says why.
		id, answer, _ := c.state.queue.Claim(ctx, c.writeBinding(), approval.Request{User: c.session.user, Session: c.session.id}, false)
		if status, err := c.state.queue.Status(ctx, id); answer != nil && err == nil {
			w.id, w.answer, w.answered = id, answer, status.Writes
		}
	}
	if w.answer != nil && w.answer.Approve && slices.Contains(w.answered, r.Key) {
		w.by = cmp.Or(w.answer.By, c.session.user)
		return true
	}
	if asks, by, err := c.ungranted(ctx, []tool.Ask{scope.AskAbout(r)}); err == nil && len(asks) == 0 {
		w.by = by + ", for the session"
		return true
	}
	if w.refused == nil {
		w.refused = map[string][]protect.Refusal{}
	}
	if len(w.refused[r.Key]) <= maxNamed {
		w.refused[r.Key] = append(w.refused[r.Key], r)
	}
	return false
}

// closeWrites follows the tool's run. It adds the changes to the result, and returns the error that the call ends with.
func (c *call) closeWrites(ctx context.Context, failure error) error {
	w := &c.writes
	w.mu.Lock()
	w.ended = true
	parts, refused, answer, answered, by, id := w.parts, maps.Clone(w.refused), w.answer, w.answered, w.by, w.id
	w.parts = nil
	w.mu.Unlock()

	c.result.Changes = changesOf(c.session.scope.Place().Path, parts)
	if c.record.ApprovalID = cmp.Or(id, c.record.ApprovalID); by != "" {
		c.decided("approved", by)
	}
	switch {
	case len(refused) == 0 || ctx.Err() != nil:
		return failure
	case answer != nil && !answer.Approve:
		return c.declined(*answer)
	}
	return c.askAboutWrites(ctx, refused, answered)
}

// askAboutWrites leaves a request. A yes lets the repeated call write whatever these rules
// ask about, and those of earlier tries: a name with a time or a random part in it never recurs.
func (c *call) askAboutWrites(ctx context.Context, refused map[string][]protect.Refusal, earlier []string) error {
	var asks []tool.Ask
	for _, key := range slices.Sorted(maps.Keys(refused)) {
		var names []string
		for _, r := range refused[key] {
			names = append(names, display.Name(strings.TrimPrefix(r.Path, c.session.scope.Place().Path+"/")))
		}
		if len(names) > maxNamed {
			names[maxNamed] = "and more"
		}
		ask := scope.AskAbout(refused[key][0])
		ask.Reason = fmt.Sprintf("it was kept from writing %s, since %s; a yes lets it write all that this rule covers", strings.Join(names, ", "), refused[key][0].Why)
		asks, earlier = append(asks, ask), appendNew(earlier, key)
	}
	request, _, err := c.word(tool.Intent{}, asks, tool.Preview{}, c.writeBinding())
	if err != nil {
		return err
	}
	request.Writes = earlier
	id, _, err := c.state.queue.Claim(ctx, c.writeBinding(), request, true)
	if err != nil {
		return c.queueFailure(ctx, err)
	}
	c.record.ApprovalID = id
	return required(request, id, asks)
}

// changesOf counts a call's changes. A rename, or a new mode, counts as modified.
func changesOf(workspace string, parts []*history.Part) *tool.Changes {
	const shown = 10
	list := history.Changes(workspace, parts...)
	if len(list) == 0 {
		return nil
	}
	changes := new(tool.Changes)
	for _, change := range list {
		switch change.Kind {
		case history.Created:
			changes.Created++
		case history.Deleted:
			changes.Deleted++
		default:
			changes.Modified++
		}
		if len(changes.Paths) < shown {
			changes.Paths = append(changes.Paths, display.Clip(change.Path, 300))
		}
	}
	changes.Note = history.HeldNote(parts...)
	return changes
}
