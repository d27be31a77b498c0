//go:build amd64 || arm64

package box

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// service is what a long-running process has that a command does not. The monitor's lock guards it.
type service struct {
	// own maps the processes that it is made of to their start times. It is nil until Ready.
	own map[int]uint64
	// left holds the strays that have been reported, which no later call takes with it.
	left  map[int]uint64
	calls []*lastingCall
	// interrupted says that the children of the latest call have had their SIGINT.
	interrupted bool
}

type lastingCall struct {
	trace   *trace.Call
	denials []Denial
}

// Ready says that a long-running process has started up. What it has by now, such as
// the server behind a launcher, is part of it. A later child counts as a stray.
func (p *Process) Ready() {
	b := p.box
	b.mu.Lock()
	defer b.mu.Unlock()
	p.own = map[int]uint64{}
	for _, found := range b.processesLocked() {
		if found.Mark == p.request.ID && (found.Parent != 1 || found.PID == p.pid) {
			p.own[found.PID] = found.Started
		}
	}
}

// SeemsDead reports whether the process is gone from the table, which is so a moment before Wait returns.
func (p *Process) SeemsDead() bool {
	p.box.mu.Lock()
	defer p.box.mu.Unlock()
	if p.box.stopped {
		return true
	}
	found, ok := p.box.table.Get(p.pid)
	return !ok || found.Zombie
}

// Left lists the strays that come from a long-running process.
func (p *Process) Left() []Stray {
	return slices.DeleteFunc(p.box.Strays(), func(s Stray) bool { return s.mark != p.request.ID })
}

// leftLocked reports whether a process with the mark of a running command is
// the top of a tree that it has left. Until a call returns, those are its business.
func (p *Process) leftLocked(found procs.Process) bool {
	if !p.longRunning || p.pid == 0 || len(p.calls) > 0 || found.PID == p.pid || p.own[found.PID] == found.Started {
		return false
	}
	_, child := p.own[found.Parent]
	return child || found.Parent == 1
}

// noteLeftLocked replaces left, so that it never outgrows the sandbox.
func (p *Process) noteLeftLocked(strays []Stray) {
	if !p.longRunning || len(p.calls) > 0 {
		return
	}
	p.left = map[int]uint64{}
	for _, s := range strays {
		if s.mark == p.request.ID {
			p.left[s.PID] = s.started
		}
	}
}

// ofCallLocked chooses a long-running process and all that it started, except what earlier calls left.
func (p *Process) ofCallLocked(list []procs.Process) []procs.Process {
	left := descendants(slices.Clone(list), maps.Clone(p.left))
	return slices.DeleteFunc(list, func(one procs.Process) bool { return one.Mark != p.request.ID || slices.Contains(left, one) })
}

// Interrupt sends SIGINT to a long-running process, and to what the call in progress has started.
// It may be repeated. What the call started is signalled only once, so that it can finish cleaning up.
func (p *Process) Interrupt() {
	p.box.signal(func(list []procs.Process) []procs.Process {
		again := p.interrupted
		list = slices.DeleteFunc(p.ofCallLocked(list), func(one procs.Process) bool { return again && p.own[one.PID] != one.Started })
		p.interrupted = again || slices.ContainsFunc(list, func(one procs.Process) bool { return p.own[one.PID] != one.Started })
		return list
	}, unix.SIGINT)
}

// StopCall interrupts as a timeout does, and then aborts.
func (p *Process) StopCall() {
	p.box.interrupt(context.Background(), p.ofCallLocked)
	p.Abort()
}

// Abort kills a long-running process, with all that it started but what earlier calls left.
func (p *Process) Abort() {
	// With nothing to spare, PID 1 does it: no look at the table is as thorough.
	left := p.box.signal(func(list []procs.Process) []procs.Process { return descendants(list, maps.Clone(p.left)) })
	if len(left) > 0 && p.box.killEach(p.ofCallLocked) {
		p.box.pid1.Insist(p.exited)
	} else {
		p.kill("", context.Canceled)
	}
	<-p.done
}

// Call does around one call to a long-running process what its start and end do for a
// command. It checks the guards, and once the process is ready, allows it the CPU
// time of a command. end checks the guards again, notes the connections on
// t and returns the denials, which are reported again if they recur.
//
// A connection counts for every call in progress, or else for the next one.
func (p *Process) Call(t *trace.Call) (end func() []Denial) {
	b, c := p.box, &lastingCall{trace: t}
	leave := b.writes.attend(p.request.ID, t.Writer())
	b.mu.Lock()
	defer b.mu.Unlock()
	_ = b.restoreLocked(false) // a failure ends the sandbox, and with it the call
	if len(p.calls) > 0 && b.running[p.request.ID] == p {
		p.shareLocked()
	}
	p.calls, p.interrupted = append(p.calls, c), false
	if p.own != nil && !b.stopped {
		b.watchdog.BeginCall(p.request.ID, p.ofCallLocked)
	}
	return func() []Denial {
		refused := leave()
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.running[p.request.ID] == p {
			_ = b.restoreLocked(true)
			p.denials, b.unreported = append(p.denials, b.unreported...), nil
		} else {
			// Its end reads these lists without the lock.
			b.mu.Unlock()
			<-p.done
			b.mu.Lock()
		}
		p.shareLocked()
		p.calls = slices.DeleteFunc(p.calls, func(other *lastingCall) bool { return other == c })
		if len(p.calls) == 0 {
			b.watchdog.EndCall(p.request.ID)
		}
		return append(refused, c.denials...)
	}
}

// shareLocked hands what has been seen so far to the calls in progress.
func (p *Process) shareLocked() {
	for _, c := range p.calls {
		noteConnections(c.trace, p.reached, p.denials)
		for _, denial := range p.denials {
			c.denials, _ = addDenial(c.denials, denial)
		}
	}
	p.denials, p.reached = nil, nil
}
