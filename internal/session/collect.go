package session

import (
	"errors"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/layer"
)

// collectAfter lets one collection serve all the forks that close together.
const collectAfter = 5 * time.Second

// A collector frees the layers that only a session needed: a fork's, or those of a checkpoint that was deleted meanwhile.
type collector struct {
	// running is held during a collection.
	running sync.Mutex

	mu     sync.Mutex
	due    *time.Timer
	closed bool
}

// leaveLayers says that a session has let go of some. A server collects for its own sessions.
func (s *Session) leaveLayers() {
	if s.terms.ID == "" {
		s.runtime.CollectSoon()
	}
}

// CollectSoon frees the layers that nothing needs, after a few seconds or when the runtime closes.
func (rt *Runtime) CollectSoon() {
	c := &rt.collector
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.due == nil && !c.closed {
		c.due = time.AfterFunc(collectAfter, func() { rt.collect(false) })
	}
}

// collect does what is due. After the last, nothing more becomes due.
func (rt *Runtime) collect(last bool) {
	c := &rt.collector
	c.running.Lock()
	defer c.running.Unlock()
	c.mu.Lock()
	due := c.due
	c.due, c.closed = nil, c.closed || last
	c.mu.Unlock()
	if due == nil {
		return
	}
	due.Stop()
	if _, err := (layer.Store{State: rt.sandbox.State}).Collect(false); errors.Is(err, layer.ErrBusy) {
		rt.CollectSoon()
	} else if err != nil {
		rt.options.Logger.Warn("cannot free unused layers", "error", hint.Text(err))
	}
}
