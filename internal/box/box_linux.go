//go:build amd64 || arm64

package box

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/pid1/vfork"
	"github.com/mitten/mitten/policy"
)

// patience is how long PID 1 may take to stop something. After that it counts as stuck, and is killed.
const patience = 5 * time.Second

// Box is a running sandbox. It is safe for concurrent use.
type Box struct {
	plan        *plan.Plan
	limits      policy.Limits
	group       *limits.Group
	gateway     *gateway.Gateway
	interceptor *intercept.Interceptor
	guest       *guest // set under gVisor
	// whyNoStranger is set when root's sandbox has to run as root.
	whyNoStranger error
	// landlocked is set where there are no namespaces.
	landlocked *landlocked

	conn               *wire.Conn
	pid, pidfd, stderr int
	fds                []int // to close

	ending  sync.Once
	done    chan struct{}
	cause   error // set before done is closed
	closing sync.Once

	requests sync.Mutex
	lastID   uint64
	pending  map[uint64]*request

	monitor
}

// request is a message that waits for its replies: at most two, for a spawn.
type request struct {
	id      uint64
	replies chan *wire.Message
}

// Notices are things to tell the operator, such as a grant that was left out.
func (b *Box) Notices() []string { return slices.Concat(b.plan.Notices, b.plan.Missed()) }

// Done is closed when the sandbox has ended.
func (b *Box) Done() <-chan struct{} { return b.done }

// end kills PID 1, which takes all else in the sandbox with it.
func (b *Box) end(cause error) {
	b.ending.Do(func() {
		if b.cause = ErrGone; cause != nil {
			b.cause = fmt.Errorf("%w: %w", ErrGone, cause)
		}
		if b.landlocked != nil {
			go b.dissolve()
		} else {
			_ = unix.PidfdSendSignal(b.pidfd, unix.SIGKILL, nil, 0) // it may be dead already
		}
		close(b.done)
	})
}

// Close interrupts what runs, ends the sandbox, and returns when none of its processes is left.
func (b *Box) Close() error {
	b.closing.Do(func() {
		b.interruptAll()
		b.end(nil)
		if b.landlocked != nil {
			<-b.landlocked.dissolved
		}
		vfork.Reap(b.pid)
		b.stopMonitor()
		b.release()
	})
	return nil
}

func (b *Box) release() {
	if b.keeper != nil {
		b.keeper.close()
	}
	if b.conn != nil {
		_ = b.conn.Close()
	}
	if b.interceptor != nil {
		b.interceptor.Close()
	}
	if b.gateway != nil {
		b.gateway.Close()
	}
	if b.group != nil {
		b.group.Close()
	}
	if b.landlocked != nil {
		b.landlocked.release()
	}
	b.requests.Lock()
	defer b.requests.Unlock()
	wire.CloseAll(b.fds)
	b.stderr = -1
}

// receive hands replies to those who wait for them. A PID 1 that breaks the protocol is killed.
func (b *Box) receive() {
	b.conn.Distrust()
	defer b.conn.Discard()
	if b.guest != nil {
		defer b.guest.mux.Fail()
	}
	for {
		m, err := b.conn.Receive()
		if err != nil {
			b.end(b.lastWords(err))
			return
		}
		if b.guest != nil {
			if taken, err := b.guest.take(m); err != nil {
				b.end(fmt.Errorf("its PID 1 broke the protocol: %w", err))
				return
			} else if taken {
				continue
			}
		}
		if !b.deliver(m) {
			wire.CloseAll(m.FDs)
			b.end(errors.New("its PID 1 sent a reply that nobody asked for"))
			return
		}
	}
}

func (b *Box) deliver(m *wire.Message) bool {
	b.requests.Lock()
	defer b.requests.Unlock()
	r := b.pending[m.ID]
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

// lastWords words the loss of PID 1, with the start of what it printed.
func (b *Box) lastWords(cause error) error {
	b.requests.Lock()
	defer b.requests.Unlock()
	text := make([]byte, 300)
	if n, _ := unix.Read(b.stderr, text); n > 0 {
		return fmt.Errorf("its PID 1 failed: %s", printable(string(text[:n]), len(text)))
	}
	return fmt.Errorf("its PID 1 was lost (%w)", cause)
}

func (b *Box) newRequest() *request {
	b.requests.Lock()
	defer b.requests.Unlock()
	b.lastID++
	r := &request{id: b.lastID, replies: make(chan *wire.Message, 2)}
	b.pending[r.id] = r
	return r
}

func (b *Box) forget(r *request) {
	b.requests.Lock()
	defer b.requests.Unlock()
	delete(b.pending, r.id)
	for len(r.replies) > 0 {
		wire.CloseAll((<-r.replies).FDs)
	}
}

// exchange sends a request and returns its first reply.
func (b *Box) exchange(r *request, m *wire.Message) (*wire.Message, error) {
	if err := b.send(r, m); err != nil {
		return nil, err
	}
	return b.await(r)
}

// send leaves a broken connection for await to report.
func (b *Box) send(r *request, m *wire.Message) error {
	m.ID = r.id
	if err := b.conn.Send(m); errors.Is(err, wire.ErrTooLarge) {
		return err
	} else if err != nil {
		b.end(b.lastWords(err))
	}
	return nil
}

func (b *Box) await(r *request) (*wire.Message, error) {
	select {
	case m := <-r.replies:
		return m, nil
	case <-b.done:
		if len(r.replies) > 0 { // such as the failure that PID 1 sends before it exits
			return <-r.replies, nil
		}
		return nil, b.cause
	}
}

// call makes a request that has one reply, with no descriptors.
func (b *Box) call(m *wire.Message) (*wire.Message, error) {
	r := b.newRequest()
	defer b.forget(r)
	reply, err := b.exchange(r, m)
	if err == nil {
		wire.CloseAll(reply.FDs)
	}
	return reply, err
}

// insist ends the sandbox unless finished is closed in good time.
func (b *Box) insist(finished <-chan struct{}) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-finished:
	case <-b.done:
	case <-timer.C:
		b.end(errors.New("its PID 1 stopped answering"))
	}
}

// Files carries one request to the file server in PID 1. Each way holds at most 64 MiB.
// changes says that the request may make or replace a file, and so plant a protected path.
func (b *Box) Files(ctx context.Context, request, data []byte, changes bool) (reply, replyData []byte, err error) {
	if err := errors.Join(ctx.Err(), b.guard(false)); err != nil {
		return nil, nil, err
	}
	r := b.newRequest()
	defer b.forget(r)
	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() {
		go b.insist(finished)
		_ = b.conn.Send(&wire.Message{Op: wire.OpCancel, Target: r.id}) // insist covers a failure
	})()

	m, err := b.exchange(r, &wire.Message{Op: wire.OpFiles, Body: request, Data: data})
	if err != nil {
		return nil, nil, err
	}
	wire.CloseAll(m.FDs)
	if changes {
		_ = b.guard(true) // a failure ends the sandbox, which the next call finds
	}
	if m.Failure != nil {
		return nil, nil, failureError{m.Failure}
	}
	return m.Body, m.Data, nil
}

// printable bounds text from a sandbox, and escapes what a terminal would act on.
func printable(text string, limit int) string {
	var out strings.Builder
	for _, r := range strings.TrimSpace(text[:min(len(text), limit)]) {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
