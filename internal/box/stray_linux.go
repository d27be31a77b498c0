//go:build amd64 || arm64

package box

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// maxBacklogs bounds the ended commands whose later output is kept.
const maxBacklogs = 64

// processesLocked lists the sandbox's live processes.
func (b *Box) processesLocked() []procs.Process {
	if b.stopped {
		return nil
	}
	list, err := b.table.List()
	if err != nil {
		_ = b.fail(fmt.Errorf("cannot watch its processes: %w", err))
	}
	return slices.DeleteFunc(list, func(p procs.Process) bool { return p.Zombie })
}

// Strays lists the processes that nothing looks after: those whose parent has
// ended, other than what a background command started, and a long-running one's children.
func (b *Box) Strays() []Stray {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Look even when nothing seems to run: earlier looks can have missed a chain of forks.
	var strays []Stray
	for _, p := range b.processesLocked() {
		command := b.running[p.Mark]
		// Between its fork and its mark, a new command belongs to none that runs.
		if p.Mark != 0 && !b.kept[p.Mark] && (command == nil && p.Parent == 1 || command != nil && command.leftLocked(p)) {
			strays = append(strays, b.strayLocked(p))
		}
	}
	for _, command := range b.running {
		command.noteLeftLocked(strays)
	}
	if len(strays) > 0 && !b.busy() {
		b.strays = true
		b.lookWithin(firstLook)
	}
	return strays
}

func (b *Box) strayLocked(p procs.Process) Stray {
	return Stray{PID: p.PID, Command: display.Printable(b.table.Command(p.PID), 200), Output: b.backlogs[p.Mark], started: p.Started, mark: p.Mark}
}

// keepLeft notes what an ended command left running, with the output still to come.
func (b *Box) keepLeft(p *Process, pids []int) (left []Stray) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped || len(pids) == 0 {
		return nil
	}
	b.backlogs[p.request.ID] = p.streams.later
	if len(b.backlogs) > maxBacklogs {
		delete(b.backlogs, slices.Min(slices.Collect(maps.Keys(b.backlogs))))
	}
	for _, pid := range pids {
		if found, ok := b.table.Get(pid); ok && pid > 1 && found.Mark == p.request.ID { // PID 1 could name anything, even its own threads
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
	tree := func(list []procs.Process) []procs.Process { return descendants(list, known) }
	b.interrupt(ctx, tree)
	b.killEach(tree)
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

// Runs reports whether a background command, or anything that it started, has not ended.
func (p *Process) Runs() bool {
	select {
	case <-p.done:
		return p.box.keeps(p.request.ID)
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
