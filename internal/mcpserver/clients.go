package mcpserver

import (
	"context"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Clients bounds one user's MCP sessions. Many clients never end theirs, so at
// the bound a new one replaces the one that has been unused for longest.
type Clients struct {
	// Max is how many there may be, and Idle how long one lasts with no request or stream open.
	Max  int
	Idle time.Duration

	mu   sync.Mutex
	byID map[string]*client
}

type client struct {
	endpoint *Endpoint
	session  *mcp.ServerSession
	life     context.Context
	end      context.CancelFunc

	// These are under the lock of Clients.
	requests int
	lastUsed time.Time
	expiry   *time.Timer
}

// close ends the client's requests first, since the SDK waits for them.
func (c *client) close() {
	c.end()
	_ = c.session.Close() // nobody is left to tell
}

// Len returns the number of MCP sessions.
func (cs *Clients) Len() int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return len(cs.byID)
}

func (cs *Clients) add(e *Endpoint, session *mcp.ServerSession) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byID[session.ID()] != nil {
		return nil // the SDK refuses a second initialize
	}
	if len(cs.byID) >= cs.Max {
		var oldest *client
		for _, c := range cs.byID {
			if c.requests == 0 && (oldest == nil || c.lastUsed.Before(oldest.lastUsed)) {
				oldest = c
			}
		}
		if oldest == nil {
			return invalid("this user has %d MCP sessions in use, which is the most: close one first", cs.Max)
		}
		cs.dropLocked(oldest)
	}
	c := &client{endpoint: e, session: session, lastUsed: time.Now()}
	c.life, c.end = context.WithCancel(context.Background())
	c.expiry = time.AfterFunc(cs.Idle, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if c.requests == 0 && time.Since(c.lastUsed) >= cs.Idle {
			cs.dropLocked(c)
		}
	})
	if cs.byID == nil {
		cs.byID = map[string]*client{}
	}
	cs.byID[session.ID()] = c
	go func() {
		_ = session.Wait() // however it ends, its place is free
		cs.mu.Lock()
		defer cs.mu.Unlock()
		cs.dropLocked(c)
	}()
	return nil
}

func (cs *Clients) dropLocked(c *client) {
	if id := c.session.ID(); cs.byID[id] == c {
		delete(cs.byID, id)
		c.expiry.Stop()
		go c.close()
	}
}

// enter counts a request in. It returns nil unless the MCP session is that endpoint's.
func (cs *Clients) enter(e *Endpoint, id string) (_ *client, leave func()) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byID[id]
	if c == nil || c.endpoint != e || c.life.Err() != nil {
		return nil, nil
	}
	c.requests++
	return c, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		c.requests, c.lastUsed = c.requests-1, time.Now()
		if cs.byID[id] == c {
			c.expiry.Reset(cs.Idle)
		}
	}
}
