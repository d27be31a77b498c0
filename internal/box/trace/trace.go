// Package trace collects what a call did beneath its tool, for the audit record.
package trace

import (
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/history"
)

const maxHosts = 100

// Call is the trace of one call. A nil Call takes everything and keeps nothing.
type Call struct {
	// Author is behind its changes to files. Set it first.
	Author *history.Author

	mu               sync.Mutex
	reached, refused []string
	exitCode         *int
}

// Writer returns the Author, if there is one.
func (c *Call) Writer() *history.Author {
	if c == nil {
		return nil
	}
	return c.Author
}

// Connection notes a host and port that was reached, or refused.
func (c *Call) Connection(target string, reached bool) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	list := &c.refused
	if reached {
		list = &c.reached
	}
	if len(*list) < maxHosts && !slices.Contains(*list, target) {
		*list = append(*list, target)
	}
}

// Exit notes how a command ended. Of several, the last stands.
func (c *Call) Exit(code int) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exitCode = &code
}

// Summary returns all that was noted.
func (c *Call) Summary() (reached, refused []string, exitCode *int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.reached), slices.Clone(c.refused), c.exitCode
}
