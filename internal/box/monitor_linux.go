//go:build amd64 || arm64

package box

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// firstLook is how long commands may run before their guarded paths are
// watched. Most end sooner, and a process that used inotify is slow to exit.
const firstLook = 50 * time.Millisecond

// monitor is the part of a Box that looks after guards and limits. It works
// around each call, and on a timer while processes run; an idle sandbox costs nothing.
type monitor struct {
	mu       sync.Mutex
	watchdog *limits.Watchdog
	table    procs.View
	running  map[uint64]*Process
	// kept holds the marks of background commands, and backlogs the later output of ended ones.
	kept     map[uint64]bool
	backlogs map[uint64]*backlog.Log
	// strays says that processes may have outlived their commands.
	strays bool
	// unreported waits for the next command to end.
	unreported []Denial

	timer *time.Timer
	// nextLook is when the timer fires, or zero if it is not set.
	nextLook time.Time
	stopped  bool
}

// restore brings the guards up to date. after says that a call has just ended, and not that one is about to start.
func (b *Box) restore(after bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.restoreLocked(after)
}

func (b *Box) restoreLocked(after bool) error {
	if b.stopped {
		return b.pid1.Err()
	}
	var err error
	if !after {
		err = b.Replaced()
	}
	if err == nil {
		err = b.guard.Restore(after || b.busy(), !after)
	}
	if err != nil {
		return b.fail(fmt.Errorf("cannot guard its paths: %w", err))
	}
	return nil
}

// fail ends the sandbox, since nothing may go on running beside a path or a process that is not looked after.
func (b *Box) fail(err error) error {
	if b.pid1.Err() == nil {
		b.pid1.End(hostfs.Explain(err))
		go b.Close()
	}
	return b.pid1.Err()
}

func (b *Box) busy() bool { return len(b.running) > 0 || b.strays }

// Idle reports whether no process runs in the sandbox.
func (b *Box) Idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.busy()
}

// begin readies the sandbox for a command.
func (b *Box) begin(p *Process) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.restoreLocked(false); err != nil {
		return err
	}
	if p.background {
		b.kept[p.request.ID] = true
	}
	b.running[p.request.ID] = p
	b.lookWithin(min(b.watchdog.Begin(p.request.ID, p.longRunning), firstLook))
	return nil
}

// lookWithin sets the timer, unless it is due sooner.
func (b *Box) lookWithin(pause time.Duration) {
	at := time.Now().Add(pause)
	if !b.nextLook.IsZero() && b.nextLook.Before(at) {
		return
	}
	b.nextLook = at
	if b.timer == nil {
		b.timer = time.AfterFunc(pause, b.look)
	} else {
		b.timer.Reset(pause)
	}
}

// finish settles a command's account. emptied says that what it left running had to be killed.
func (b *Box) finish(p *Process, exit wire.Exit, stderr string) (limit string, emptied bool) {
	var breaches []limits.Breach
	b.mu.Lock()
	delete(b.running, p.request.ID)
	if !b.stopped {
		if len(exit.Left) == 0 {
			delete(b.kept, p.request.ID)
		}
		b.strays = b.strays || len(exit.Left) > 0
		limit, breaches = b.watchdog.End(p.request.ID, exit, stderr)
		if p.breached != "" { // it may have ended too soon to be killed, and left its children
			limit, breaches = p.breached, append(breaches, limits.Breach{Mark: p.request.ID, Limit: p.breached})
		}
		// Where nothing was written and nothing runs, a change is the host's, and the check before the next call is in time for it.
		if b.writes.sealed.Swap(false) || p.longRunning || b.busy() {
			_ = b.restoreLocked(true) // a failure ends the sandbox, which the next call finds
		}
	}
	p.denials, b.unreported = append(p.denials, b.unreported...), nil
	b.mu.Unlock()
	for _, breach := range breaches {
		b.killMark(breach.Mark)
		emptied = emptied || breach.Mark == p.request.ID
	}
	if limit == limits.Memory {
		b.freeSegments()
	}
	return limit, emptied
}

// look is the timer's round.
func (b *Box) look() {
	segments := b.segments()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nextLook = time.Time{}
	if b.stopped {
		return
	}
	if segments > 0 { // they may have been freed since, and a new command be blamed for them
		segments = b.segments()
	}
	breaches, pause, err := b.watchdog.Check(segments)
	if err != nil {
		_ = b.fail(fmt.Errorf("cannot watch its processes: %w", err))
		return
	}
	for _, breach := range breaches {
		if p := b.running[breach.Mark]; p != nil {
			p.breached = cmp.Or(p.breached, breach.Limit)
			if breach.Limit == limits.CPUTime {
				go p.stop(breach.Limit, nil)
			} else { // what has run out cannot be spared for a while longer
				go p.kill(breach.Limit, nil)
			}
		} else {
			go func() {
				b.killMark(breach.Mark)
				if breach.Limit == limits.Memory {
					b.freeSegments()
				}
			}()
		}
	}
	if pause > 0 {
		b.guard.Watch(b.changed)
		b.lookWithin(pause)
	}
	if b.busy() || pause > 0 {
		_ = b.restoreLocked(pause > 0) // a failure ends the sandbox
	}
	b.strays = pause > 0 && (b.strays || len(b.running) == 0)
}

// segments returns the bytes of System V shared memory, if the watchdog needs
// them. Only PID 1 is in the namespace that has them.
func (b *Box) segments() int64 {
	if !b.watchdog.NeedsSegments() {
		return 0
	}
	return int64(max(b.pid1.Ask(&wire.Message{Op: wire.OpSegments}).Size, 0))
}

// freeSegments makes room for the next command: a segment outlasts the processes that filled it.
func (b *Box) freeSegments() { b.pid1.Ask(&wire.Message{Op: wire.OpFreeSegments}) }

// changed runs when an entry appears in a folder that holds guarded paths.
func (b *Box) changed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy() {
		_ = b.restoreLocked(true) // a failure ends the sandbox
	}
}

// stopMonitor runs once every process is dead.
func (b *Box) stopMonitor() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.guard.Close()
	b.stopped = true
	if b.timer != nil {
		b.timer.Stop()
	}
}
