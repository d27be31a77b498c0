package session

import (
	"context"
	"slices"
	"time"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/tool"
)

// ApprovedScopes lists, in words, what a person has approved for the session.
func (s *Session) ApprovedScopes(ctx context.Context) (scopes []string, err error) {
	state, err := s.runtime.state()
	if err != nil {
		return nil, err
	}
	grants, err := state.db.Grants(ctx, s.id, s.run)
	for _, grant := range grants {
		scopes = appendNew(scopes, grant.Scope)
	}
	return scopes, err
}

func define(t tool.Entry) string {
	hash, _ := approval.Bind(t.Name, t.Description, t.Parameters, t.Version) // the registry has checked its schema
	return hash
}

// grantKey shares a scope, such as one command, between a tool and those that are like it.
func (c *call) grantKey(ask tool.Ask) string {
	entry := c.entry
	if entry.Like != "" && ask.Scope != "" {
		if like, err := c.session.tools.Lookup(entry.Like); err == nil {
			entry = like
		}
	}
	key, _ := approval.Bind(c.session.scope.Policy, define(entry), ask.Scope) // plain data always encodes
	return key
}

// ungranted returns the asks that no yes for the session covers, and who gave one that covers another.
func (c *call) ungranted(ctx context.Context, asks []tool.Ask) (rest []tool.Ask, by string, err error) {
	s := c.session
	s.asked.Store(true)
	grants, err := c.state.queue.Grants(ctx, s.id, s.run)
	if err != nil {
		return nil, "", c.queueFailure(ctx, err)
	}
	for _, ask := range asks {
		if granter, granted := grants[c.grantKey(ask)]; granted && !ask.Each {
			by = granter
		} else {
			rest = append(rest, ask)
		}
	}
	return rest, by, nil
}

// grant makes an answer hold for this session, or for the workspace, if it is such a yes.
func (c *call) grant(ctx context.Context, request approval.Request, answer approval.Answer) error {
	if answer.Approve && answer.Remember && request.Rememberable {
		return c.rememberHosts(ctx, answer.By)
	}
	if !answer.Approve || !answer.ForSession {
		return nil
	}
	if err := c.state.queue.Grant(ctx, request, answer); err != nil {
		return c.queueFailure(ctx, err)
	}
	return nil
}

// untilGranted returns a context that ends, with approval.ErrGranted, once a yes
// for the session covers asks. It polls, since another process may give the yes.
func (c *call) untilGranted(ctx context.Context, asks []tool.Ask) (_ context.Context, stop func()) {
	if slices.ContainsFunc(asks, func(ask tool.Ask) bool { return ask.Each }) {
		return ctx, func() {}
	}
	var keys []string
	for _, ask := range asks {
		keys = append(keys, c.grantKey(ask))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	queue, s, done := c.state.queue, c.session, make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(500 * time.Millisecond):
			}
			grants, _ := queue.Grants(ctx, s.id, s.run) // without them, the call goes on waiting
			if !slices.ContainsFunc(keys, func(key string) bool { _, granted := grants[key]; return !granted }) {
				cancel(approval.ErrGranted)
			}
		}
	}()
	return ctx, func() {
		cancel(nil)
		<-done
	}
}

// dropGrants tidies up after a session. No later one could use them.
func (s *Session) dropGrants() {
	if !s.asked.Load() {
		return
	}
	if state, err := s.runtime.state(); err == nil {
		_ = state.db.DropGrants(context.Background(), s.id) // they also go with age
	}
}
