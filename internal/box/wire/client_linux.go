package wire

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/display"
)

// StopTimeout is how long PID 1 may take to stop something. After that it counts as stuck, and is killed.
const StopTimeout = 5 * time.Second

// A Client makes requests of one PID 1, and trusts nothing that comes back. It is safe for concurrent use.
type Client struct {
	// Explain, if set before any use, rewords the cause of an end once the sandbox has been killed.
	Explain func(cause error) error
	// Working, if set before any use, says that PID 1's machine is busy at this moment, and so may only be slow.
	Working func() bool

	// excuses is odd during one.
	excuses atomic.Uint64

	conn      *Conn
	kill      func()
	lastWords func() string

	ending sync.Once
	done   chan struct{}
	cause  error // set before done is closed

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]*Request
}

// A Request waits for its replies: at most two, for a spawn.
type Request struct {
	ID      uint64
	replies chan *Message
}

// NewClient returns a client that needs [Client.Receive] to run. kill starts the
// end of the whole sandbox, and lastWords returns what PID 1 has printed.
func NewClient(conn *Conn, kill func(), lastWords func() string) *Client {
	return &Client{conn: conn, kill: kill, lastWords: lastWords, done: make(chan struct{}), pending: map[uint64]*Request{}}
}

// End kills the sandbox. Only the first cause counts, and it may be nil.
func (c *Client) End(cause error) {
	c.ending.Do(func() {
		c.kill()
		if cause != nil && c.Explain != nil {
			cause = c.Explain(cause)
		}
		c.cause = ErrGone
		if cause != nil {
			c.cause = fmt.Errorf("%w: %w", ErrGone, cause)
		}
		close(c.done)
	})
}

// Done is closed when the sandbox has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err says why the sandbox has ended, or is nil while it has not.
func (c *Client) Err() error {
	select {
	case <-c.done:
		return c.cause
	default:
		return nil
	}
}

// Hangup closes the connection, which tells PID 1 to exit.
func (c *Client) Hangup() { _ = c.conn.Close() }

// Receive hands replies to those who wait for them, until the connection ends.
// take, if set, sees each message first. A PID 1 that breaks the protocol is killed.
func (c *Client) Receive(take func(*Message) (taken bool, err error)) {
	c.conn.Distrust()
	defer c.conn.Discard()
	for {
		m, err := c.conn.Receive()
		if err != nil {
			c.End(c.lost(err))
			return
		}
		taken := false
		if take != nil {
			taken, err = take(m)
		}
		if err == nil && !taken && !c.deliver(m) {
			CloseAll(m.FDs)
			err = errors.New("it sent a reply that nobody asked for")
		}
		if err != nil {
			c.End(fmt.Errorf("its PID 1 broke the protocol: %w", err))
			return
		}
	}
}

func (c *Client) deliver(m *Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.pending[m.ID]
	if r == nil {
		return false
	}
	select {
	case r.replies <- m:
		return true
	default:
		return false
	}
}

func (c *Client) lost(cause error) error {
	if text := c.lastWords(); text != "" {
		return fmt.Errorf("its PID 1 failed: %s", display.Printable(text, 300))
	}
	return fmt.Errorf("its PID 1 was lost (%w)", cause)
}

// NewRequest reserves an ID. Call Forget when no more replies are due.
func (c *Client) NewRequest() *Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	r := &Request{ID: c.lastID, replies: make(chan *Message, 2)}
	c.pending[r.ID] = r
	return r
}

// Forget drops a request, with any replies that nobody took.
func (c *Client) Forget(r *Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, r.ID)
	for len(r.replies) > 0 {
		CloseAll((<-r.replies).FDs)
	}
}

// Tell sends a message that has no reply.
func (c *Client) Tell(m *Message) error { return c.conn.Send(m) }

// Send sends a request. It leaves a broken connection for Await to report.
func (c *Client) Send(r *Request, m *Message) error {
	m.ID = r.ID
	if err := c.conn.Send(m); errors.Is(err, ErrTooLarge) {
		return err
	} else if err != nil {
		c.End(c.lost(err))
	}
	return nil
}

// Await returns a request's next reply.
func (c *Client) Await(r *Request) (*Message, error) {
	select {
	case m := <-r.replies:
		return m, nil
	case <-c.done:
		if len(r.replies) > 0 { // such as the failure that PID 1 sends before it exits
			return <-r.replies, nil
		}
		return nil, c.cause
	}
}

// Exchange sends a request and returns its first reply.
func (c *Client) Exchange(r *Request, m *Message) (*Message, error) {
	if err := c.Send(r, m); err != nil {
		return nil, err
	}
	return c.Await(r)
}

// Call makes a request that has one reply, with no descriptors.
func (c *Client) Call(m *Message) (*Message, error) {
	r := c.NewRequest()
	defer c.Forget(r)
	reply, err := c.Exchange(r, m)
	if err == nil {
		CloseAll(reply.FDs)
	}
	return reply, err
}

// Ask is Call for what PID 1 must answer, since limits depend on it. The reply is empty once the sandbox has ended.
func (c *Client) Ask(m *Message) *Message {
	defer c.Deadline(6 * StopTimeout)()
	reply, err := c.Call(m)
	if err != nil {
		return new(Message)
	}
	return reply
}

// Deadline ends the sandbox unless met is called within limit.
func (c *Client) Deadline(limit time.Duration) (met func() bool) {
	var over atomic.Bool
	var arm func() *time.Timer
	arm = func() *time.Timer {
		excuses := c.excuses.Load()
		return time.AfterFunc(limit, func() {
			c.awaitRest(&over)
			if !over.Load() && (excuses%2 == 1 || excuses != c.excuses.Load()) {
				arm()
			} else if !over.Swap(true) {
				c.End(errors.New("its PID 1 stopped answering"))
			}
		})
	}
	first := arm()
	return func() bool {
		first.Stop()
		return !over.Swap(true)
	}
}

// A machine that has missed a deadline is hung once it has rested for restTime, or worked on for mostOvertime.
const restTime, mostOvertime = 250 * time.Millisecond, time.Minute

// awaitRest gives a machine on a loaded host, or with a small share of a CPU, the time to answer.
func (c *Client) awaitRest(over *atomic.Bool) {
	began := time.Now()
	for worked := began; c.Working != nil && !over.Load() && time.Since(began) < mostOvertime; time.Sleep(restTime / 10) {
		if c.Working() {
			worked = time.Now()
		} else if time.Since(worked) >= restTime {
			return
		}
	}
}

// Excuse lets no deadline pass until a whole limit after expect. It is for a PID 1 that is being frozen.
func (c *Client) Excuse() (expect func()) {
	c.excuses.Add(1)
	return func() { c.excuses.Add(1) }
}

// Insist waits for finished, and ends the sandbox if that takes longer than StopTimeout.
func (c *Client) Insist(finished <-chan struct{}) {
	defer c.Deadline(StopTimeout)()
	select {
	case <-finished:
	case <-c.done:
	}
}

// Files carries one request to the file server in PID 1. Each way holds at most 64 MiB.
func (c *Client) Files(ctx context.Context, r *Request, request, data []byte) (*Message, error) {
	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() {
		go c.Insist(finished)
		_ = c.Tell(&Message{Op: OpCancel, Target: r.ID}) // Insist covers a failure
	})()
	reply, err := c.Exchange(r, &Message{Op: OpFiles, Body: request, Data: data})
	if err == nil {
		CloseAll(reply.FDs)
	}
	return reply, err
}
