package session

import (
	"cmp"
	"context"

	"github.com/mitten/mitten/tool"
)

const resumedNotice = "this session was interrupted, as by a restart of the server: its files are kept, " +
	"but its processes, ports, REPL state and any private /tmp were lost"

// tellings is how many replies, one after another, are to carry the session's notice.
func (t Terms) tellings() int32 {
	if !t.Resumed {
		return 0
	}
	return int32(max(t.Tellings, 1))
}

// addNotice tells of the session's interruption, until enough results that a model reads have done so.
func (c *call) addNotice(ctx context.Context) {
	s := c.session
	left := s.untold.Load()
	if left == 0 {
		return
	}
	if c.result.Notice = cmp.Or(s.terms.Notice, resumedNotice); left < s.terms.tellings() {
		c.result.Notice = "said again: " + c.result.Notice // or a model would take it for another interruption
	}
	// Its caller has gone, will try again, or is a program.
	unread := ctx.Err() != nil || !c.begun && !c.result.OK && c.result.Error.Code == tool.Unavailable || c.unlisted != nil
	// Calls that overlap count once, since one fault can lose all of their replies.
	if !unread && s.untold.CompareAndSwap(left, min(left, c.untold-1)) && c.untold == 1 && s.terms.Told != nil {
		s.terms.Told()
	}
}
