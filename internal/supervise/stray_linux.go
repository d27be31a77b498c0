//go:build amd64 || arm64

package supervise

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/backlog"
	"github.com/mitten/mitten/internal/confine/procs"
)

const (
	// stopGrace is how long a process has between SIGTERM and SIGKILL.
	stopGrace = 3 * time.Second
	// maxBacklogs bounds the ended commands whose later output is kept.
	maxBacklogs = 64
)

// processesLocked lists the sandbox's live processes.
func (b *Box) processesLocked() []procs.Process {
	if b.stopped {
		return nil
	}
	return slices.DeleteFunc(b.table.List(), func(p procs.Process) bool { return p.Zombie })
}

// Strays lists the processes that nothing looks after: those whose parent has
// ended, other than what a background command started, and a lasting one's children.
func (b *Box) Strays() []Stray {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Look even when nothing seems to run: earlier looks can have missed a chain of forks.
	var strays []Stray
	for _, p := range b.processesLocked() {
		command := b.running[p.Mark]
		if !b.kept[p.Mark] && (command == nil && p.Parent == 1 || command != nil && command.leftLocked(p)) {
			strays = append(strays, b.strayLocked(p))
		}
	}
	for _, command := range b.running {
		command.noteLeftLocked(strays)
	}
	if len(strays) > 0 && !b.busy() {
		if b.strays = true; !b.armed {
			b.arm(firstLook)
		}
	}
	return strays
}

func (b *Box) strayLocked(p procs.Process) Stray {
	return Stray{PID: p.PID, Command: printable(b.table.Command(p.PID), 200), Output: b.backlogs[p.Mark], started: p.Started, mark: p.Mark}
}

// keepLeft notes what an ended command left running, with the output still to come.
func (b *Box) keepLeft(p *Process, pids []int) (left []Stray) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped || len(pids) == 0 {
		return nil
	}
	if b.backlogs[p.request.id] = p.streams.later; len(b.backlogs) > maxBacklogs {
		delete(b.backlogs, slices.Min(slices.Collect(maps.Keys(b.backlogs))))
	}
	for _, pid := range pids {
		if found, ok := b.table.Get(pid); ok && pid > 1 {
			left = append(left, b.strayLocked(found))
		}
	}
	return left
}

// Runs reports whether a stray has not ended.
func (b *Box) Runs(s Stray) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return false
	}
	p, ok := b.table.Get(s.PID)
	return ok && p.Started == s.started && !p.Zombie
}

// Stop ends a stray and its descendants. If it is the last that its command
// left, all else from that command goes too.
func (b *Box) Stop(ctx context.Context, s Stray) {
	b.mu.Lock()
	list := b.processesLocked()
	last := b.running[s.mark] == nil && !slices.ContainsFunc(list, func(p procs.Process) bool {
		return p.Mark == s.mark && p.Parent == 1 && p.PID != s.PID
	})
	b.mu.Unlock()
	if last {
		b.stopMark(ctx, s.mark)
		return
	}
	// A child stays known after its parent has died, and it has become PID 1's.
	known := map[int]uint64{s.PID: s.started}
	b.stop(ctx, func(list []procs.Process) []procs.Process { return descendants(list, known) })
}

// descendants keeps the processes in known, by PID and start time, and adds their descendants to it.
func descendants(list []procs.Process, known map[int]uint64) []procs.Process {
	for grown := true; grown; {
		grown = false
		for _, p := range list {
			if _, descends := known[p.Parent]; descends && known[p.PID] != p.Started {
				known[p.PID], grown = p.Started, true
			}
		}
	}
	return slices.DeleteFunc(list, func(p procs.Process) bool { started, ok := known[p.PID]; return !ok || started != p.Started })
}

func (b *Box) stopMark(ctx context.Context, mark uint64) {
	b.stop(ctx, func(list []procs.Process) []procs.Process {
		return slices.DeleteFunc(list, func(p procs.Process) bool { return p.Mark != mark })
	})
	b.killMark(mark)
}

// stop asks some processes to end, and kills them if they do not, or as soon as ctx ends.
func (b *Box) stop(ctx context.Context, choose func([]procs.Process) []procs.Process) {
	signal := func(signals ...unix.Signal) (found bool) {
		b.mu.Lock()
		defer b.mu.Unlock()
		chosen := choose(b.processesLocked())
		for _, p := range chosen {
			for _, signal := range signals {
				b.table.Signal(p.PID, signal)
			}
		}
		return len(chosen) > 0
	}
	signal(unix.SIGTERM, unix.SIGCONT)
	pause := time.Millisecond
	for deadline := time.Now().Add(stopGrace); signal() && time.Now().Before(deadline) && ctx.Err() == nil; pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
	}
	for round := 0; round < 200 && signal(unix.SIGKILL); round++ {
		time.Sleep(5 * time.Millisecond)
	}
}

// Stop ends the command and all that it started, politely and then by force.
func (p *Process) Stop(ctx context.Context) {
	p.box.stopMark(ctx, p.request.id)
	<-p.done
}

// Runs reports whether a background command, or anything that it started, has not ended.
func (p *Process) Runs() bool {
	select {
	case <-p.done:
		return p.box.keeps(p.request.id)
	default:
		return true
	}
}

// keeps reports whether an ended background command still has processes. Once
// it seems to have none, any that the look has missed count as strays.
func (b *Box) keeps(mark uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept[mark] && !slices.ContainsFunc(b.processesLocked(), func(p procs.Process) bool { return p.Mark == mark }) {
		delete(b.kept, mark)
	}
	return b.kept[mark]
}

// Backlog holds what the command's streams carry that no writer takes.
func (p *Process) Backlog() *backlog.Log { return p.streams.later }
