//go:build amd64 || arm64

package box

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/internal/shortage"
)

// firstLook is how long commands may run before their guarded paths are
// watched. Most end sooner, and a process that used inotify is slow to exit.
const firstLook = 50 * time.Millisecond

// monitor is the part of a Box that looks after guards and limits. It works
// around each call, and on a timer while processes run; an idle sandbox costs nothing.
type monitor struct {
	mu       sync.Mutex
	keeper   *keeper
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

	// planted holds the paths swept away since processes last began to run.
	planted []string

	timer   *time.Timer
	armed   bool
	watch   *folderWatch
	stopped bool
}

// guard brings the guards up to date. after says that a call has just ended.
func (b *Box) guard(after bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.guardLocked(after)
}

func (b *Box) guardLocked(after bool) error {
	if b.stopped {
		return b.cause
	}
	short := shortage.Watch()
	swept, err := b.checkGuards(after)
	err = cmp.Or(err, short())
	for _, denial := range swept {
		b.unreported, _ = addDenial(b.unreported, denial)
		if slices.Contains(b.planted, denial.Target) {
			err = fmt.Errorf("a command keeps creating %s", denial.Target)
		}
		b.planted = append(b.planted, denial.Target)
	}
	if !b.busy() {
		b.planted = nil
	}
	if err == nil {
		return nil
	}
	select {
	case <-b.done:
		return b.cause
	default:
	}
	// Nothing may go on running beside a path that should be guarded and is not.
	b.end(fmt.Errorf("cannot guard its paths: %w", err))
	go b.Close() // which sweeps once more, when all is dead
	return b.cause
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
	if err := b.guardLocked(false); err != nil {
		return err
	}
	if p.background {
		b.kept[p.request.id] = true
	}
	if b.guest != nil && b.guest.still > 0 {
		b.guest.still, b.armed = 0, false // so that the timer is set anew
	}
	b.running[p.request.id] = p
	if pause := b.watchdog.Begin(p.request.id, p.lasting); !b.armed {
		b.arm(min(pause, firstLook))
	}
	return nil
}

func (b *Box) arm(pause time.Duration) {
	if b.armed = true; b.timer == nil {
		b.timer = time.AfterFunc(pause, b.look)
	} else {
		b.timer.Reset(pause)
	}
}

// finish settles a command's account. emptied says that what it left running had to be killed.
func (b *Box) finish(p *Process, exit wire.Exit, stderr string) (limit string, emptied bool) {
	var breaches []limits.Breach
	b.mu.Lock()
	delete(b.running, p.request.id)
	if !b.stopped {
		if len(exit.Left) == 0 {
			delete(b.kept, p.request.id)
		}
		b.strays = b.strays || len(exit.Left) > 0
		limit, breaches = b.watchdog.End(p.request.id, exit, stderr)
		if p.breached != "" { // it may have ended too soon to be killed, and left its children
			limit, breaches = p.breached, append(breaches, limits.Breach{Mark: p.request.id, Limit: p.breached})
		}
		_ = b.guardLocked(true) // a failure ends the sandbox, which the next call finds
	}
	p.denials, b.unreported = append(p.denials, b.unreported...), nil
	b.mu.Unlock()
	for _, breach := range breaches {
		b.killMark(breach.Mark)
		emptied = emptied || breach.Mark == p.request.id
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
	if b.armed = false; b.stopped {
		return
	}
	short := shortage.Watch()
	breaches, pause := b.watchdog.Check(segments)
	if err := short(); err != nil {
		// Processes that could not be listed would pass for none, and never be looked at again.
		b.end(fmt.Errorf("cannot watch its processes: %w", err))
		go b.Close()
		return
	}
	if b.guest != nil {
		pause = b.guest.relax(pause)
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
		if b.watch == nil {
			b.watch = newFolderWatch(b.changed)
		}
		b.watch.add(b.keeper.folders)
		b.arm(pause)
	}
	if b.busy() || pause > 0 {
		_ = b.guardLocked(pause > 0) // a failure ends the sandbox
	}
	b.strays = pause > 0 && (b.strays || len(b.running) == 0)
}

// segments returns the bytes of System V shared memory, if the watchdog needs
// them. Only PID 1 is in the namespace that has them. A guest's are in its table.
func (b *Box) segments() int64 {
	if b.limits.Memory == 0 || b.group.Memory != "" || b.guest != nil {
		return 0
	}
	return int64(max(b.ask(&wire.Message{Op: wire.OpSegments}).Size, 0))
}

// freeSegments makes room for the next command: a segment outlasts the processes that filled it.
func (b *Box) freeSegments() { b.ask(&wire.Message{Op: wire.OpFreeSegments}) }

// ask is call for what PID 1 must answer, since limits depend on it.
func (b *Box) ask(m *wire.Message) *wire.Message {
	defer time.AfterFunc(6*patience, func() { b.end(errors.New("its PID 1 stopped answering")) }).Stop()
	reply, err := b.call(m)
	if err != nil {
		return new(wire.Message)
	}
	return reply
}

// changed runs when an entry appears in a folder that holds guarded paths.
func (b *Box) changed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy() {
		_ = b.guardLocked(true) // a failure ends the sandbox
	}
}

// stopMonitor runs once every process is dead. It sweeps up after the last of them.
func (b *Box) stopMonitor() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.keeper != nil && b.busy() {
		b.keeper.sweepHost()
	}
	b.stopped = true
	if b.timer != nil {
		b.timer.Stop()
	}
	if b.watch != nil {
		b.watch.close()
	}
}
