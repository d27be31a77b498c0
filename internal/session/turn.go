package session

import (
	"context"
	"sync"
)

// takeTurn waits until the server lets the call run, unless it has its turn already.
func (c *call) takeTurn(ctx context.Context, again bool) (err error) {
	admit := c.session.terms.Admit
	if admit == nil || c.endTurn != nil {
		return nil
	}
	if c.endTurn, err = admit(ctx, c.entry, again); err == nil {
		return nil
	}
	c.decided("deny", "the server")
	if ctx.Err() != nil {
		return c.interruption(ctx)
	}
	return err
}

// sharedTurn returns a function with which the tool can end the call's turn early.
func (c *call) sharedTurn() func() {
	if c.endTurn == nil {
		return func() {}
	}
	c.endTurn = sync.OnceFunc(c.endTurn)
	return c.endTurn
}

func (c *call) releaseTurn() {
	if c.endTurn != nil {
		c.endTurn()
		c.endTurn = nil
	}
}
