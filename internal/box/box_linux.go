//go:build amd64 || arm64

package box

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/policy"
)

// Box is a running sandbox. It is safe for concurrent use.
type Box struct {
	kind     Kind
	limits   policy.Limits
	gateway  *gateway.Gateway
	instance backend.Instance
	// These are the instance's.
	pid1  *wire.Client
	plan  *plan.Plan
	guard backend.Guard

	writes *writes
	env    []string
	// terminateAfter is the constant, unless a test needs a longer clean-up.
	terminateAfter time.Duration

	// thawed is held for reading while a command starts or a file operation runs, and for writing by Freeze.
	thawed  sync.RWMutex
	closing sync.Once
	monitor
}

func newBox(kind Kind, l policy.Limits) *Box {
	l.Tmp = plan.ScratchSize(l)
	return &Box{kind: kind, writes: newWrites(), limits: l, terminateAfter: terminateAfter, monitor: monitor{running: map[uint64]*Process{}, kept: map[uint64]bool{}, backlogs: map[uint64]*backlog.Log{}}}
}

func (b *Box) attach(i backend.Instance) {
	b.instance, b.pid1, b.plan, b.guard, b.table, b.watchdog = i, i.PID1(), i.Plan(), i.Guard(), i.Processes(), i.Watchdog()
}

// Notices are things to tell the operator, such as a grant that was left out.
func (b *Box) Notices() []string { return slices.Concat(b.plan.Notices, b.plan.Missed()) }

// HomeDir is where commands see the home folder that outlasts the sandbox.
func (b *Box) HomeDir() string { return b.plan.Home() }

// HomeOnHost is that folder on the host, if Mitten made it there.
func (b *Box) HomeOnHost() string { return b.plan.HomeOnHost() }

// Replaced names a granted folder or file whose path now leads to another, or to none.
// The sandbox still has the old one, so it takes no more calls.
func (b *Box) Replaced() error { return b.plan.Replaced() }

// Done is closed when the sandbox has ended.
func (b *Box) Done() <-chan struct{} { return b.pid1.Done() }

// Kill ends the sandbox at once, where Close would first let its commands clean up.
func (b *Box) Kill() { b.pid1.End(nil) }

// Close interrupts what runs, ends the sandbox, and returns when none of its processes is left.
func (b *Box) Close() error {
	b.closing.Do(func() {
		b.interruptAll()
		b.Settle()
		b.Kill()
		b.instance.Wait()
		b.stopMonitor()
		b.writes.close()
		b.gateway.Close()
		b.instance.Close()
	})
	return nil
}

// Files carries one request to the file server in PID 1. denials are the changes that it was refused.
func (b *Box) Files(ctx context.Context, t *trace.Call, request, data []byte) (reply, replyData []byte, denials []Denial, err error) {
	b.thawed.RLock()
	defer b.thawed.RUnlock()
	if err := errors.Join(ctx.Err(), b.restore(false)); err != nil {
		return nil, nil, nil, err
	}
	r := b.pid1.NewRequest()
	defer b.pid1.Forget(r)
	b.writes.begin(r.ID, writer{author: t.Writer(), isFileTool: true, alone: b.Idle()})
	m, err := b.pid1.Files(ctx, r, request, data)
	denials = b.writes.end(r.ID, false)
	if err == nil && m.Failure != nil {
		err = m.Failure
	}
	if err != nil {
		return nil, nil, nil, err
	}
	return m.Body, m.Data, denials, nil
}
