//go:build amd64 || arm64

package box

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// After SIGINT, processes get SIGTERM at terminateAfter, and are killed at killAfter.
const (
	terminateAfter = 2 * time.Second
	killAfter      = 3 * time.Second
)

// syncTime is how much longer a guest has to write out its cache, when it is closed.
const syncTime = 10 * time.Second

// A cachingGuest has a kernel that holds back some writes to files.
type cachingGuest interface{ Sync(context.Context) bool }

// A selection picks some of the sandbox's processes, under the monitor's lock. It may change the list.
type selection = func([]procs.Process) []procs.Process

// signal signals the selected processes, and returns them.
func (b *Box) signal(choose selection, signals ...unix.Signal) []procs.Process {
	b.mu.Lock()
	defer b.mu.Unlock()
	chosen := parentsFirst(choose(b.processesLocked()))
	for _, p := range chosen {
		for _, signal := range signals {
			b.table.Signal(p.PID, signal)
		}
	}
	return chosen
}

// parentsFirst is the order for signals: a shell that saw its child end before its own
// signal came would start its next command. PIDs wrap around, so their order will not do.
func parentsFirst(list []procs.Process) (sorted []procs.Process) {
	waiting := make(map[int]procs.Process, len(list))
	for _, p := range list {
		waiting[p.PID] = p
	}
	var place func(pid int)
	place = func(pid int) {
		if p, ok := waiting[pid]; ok {
			delete(waiting, pid)
			place(p.Parent)
			sorted = append(sorted, p)
		}
	}
	for _, p := range list {
		place(p.PID)
	}
	return sorted
}

// interrupt does what Ctrl-C would, so that a program such as git can remove its
// lock files. It returns when the processes have ended, or it is time to kill them.
// Each signal is sent once, since a second often means "skip the clean-up".
func (b *Box) interrupt(ctx context.Context, choose selection) {
	left := b.signal(choose, unix.SIGINT, unix.SIGCONT)
	began, limit, terminated := time.Now(), killAfter, false
	for pause := time.Millisecond; len(left) > 0 && (!terminated || time.Since(began) < limit); pause = min(2*pause, 50*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		case <-b.Done():
			return
		}
		left = b.signal(choose)
		cleaning := slices.ContainsFunc(left, func(p procs.Process) bool { return !p.IgnoresInterrupt })
		if !terminated && len(left) > 0 && (!cleaning || time.Since(began) >= b.terminateAfter) {
			left, terminated = b.signal(choose, unix.SIGTERM, unix.SIGCONT), true
			// On a busy host it may go out late, and must still leave time to clean up.
			limit = max(limit, time.Since(began)+killAfter-terminateAfter)
		}
	}
}

// killEach kills the selected processes, and reports whether none is left.
func (b *Box) killEach(choose selection) bool {
	for range 200 {
		if len(b.signal(choose, unix.SIGKILL)) == 0 {
			return true
		}
		time.Sleep(5 * time.Millisecond)
	}
	return false
}

// killMark kills all that one command started.
func (b *Box) killMark(mark uint64) {
	defer b.pid1.Deadline(wire.StopTimeout)()
	_, _ = b.pid1.Call(&wire.Message{Op: wire.OpKill, Target: mark}) // it fails only when all is dead
}

func (b *Box) stopMark(ctx context.Context, mark uint64) {
	b.interrupt(ctx, procs.WithMark(mark))
	b.killMark(mark)
}

// Stop interrupts the command and all that it started, and kills them if they
// do not end, or as soon as ctx does. Wait reports it as their own end.
func (p *Process) Stop(ctx context.Context) {
	p.box.stopMark(ctx, p.request.ID)
	<-p.done
}

// claim records why the command is being ended, unless it has ended or has a
// reason already. The caller must then close p.killed.
func (p *Process) claim(limit string, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended || p.killed != nil {
		return false
	}
	p.limit, p.err, p.killed = limit, err, make(chan struct{})
	return true
}

// serves reports whether it is a server or an interpreter, to which SIGINT means "stop this call" at most.
func (p *Process) serves() bool { return p.longRunning && !p.background }

// stop interrupts the command's tree and then kills it, for a limit or an error.
func (p *Process) stop(limit string, err error) {
	if !p.claim(limit, err) {
		return
	}
	defer close(p.killed)
	if !p.serves() {
		p.box.interrupt(context.Background(), procs.WithMark(p.request.ID))
	}
	p.box.killMark(p.request.ID)
	p.box.pid1.Insist(p.exited)
}

// kill is stop with no time to clean up. It cuts short a stop that is under way.
func (p *Process) kill(limit string, err error) {
	if p.claim(limit, err) {
		defer close(p.killed)
	}
	p.box.killMark(p.request.ID)
	p.box.pid1.Insist(p.exited)
}

// interruptAll lets all commands, and what they left running, clean up before the sandbox ends.
func (b *Box) interruptAll() {
	if b.pid1.Err() != nil {
		return
	}
	// A guest's list of processes comes from its PID 1, which may be stuck.
	limit := killAfter + wire.StopTimeout
	guest, caches := b.instance.(cachingGuest)
	if caches {
		limit += syncTime
	}
	defer time.AfterFunc(limit, b.Kill).Stop()
	b.mu.Lock()
	busy := b.busy()
	for _, p := range b.running {
		if !p.serves() && p.claim("", ErrGone) {
			defer close(p.killed)
		}
	}
	b.mu.Unlock()
	if !busy {
		return
	}
	if caches { // what outlasts the signals may have written to a mapped file
		defer guest.Sync(context.Background())
	}
	b.interrupt(context.Background(), func(list []procs.Process) []procs.Process {
		return slices.DeleteFunc(list, func(found procs.Process) bool {
			p := b.running[found.Mark]
			return p != nil && p.serves() && (p.own == nil || p.own[found.PID] == found.Started)
		})
	})
}
