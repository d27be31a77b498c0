//go:build amd64 || arm64

package box

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
)

// A try at freezing gives up after a while, and lets all go on: a process may be waiting for what the freeze
// itself holds up. The while doubles. From parkedAfter on, a process that waits for the broker counts as frozen,
// since then a person or a slow connection is behind it.
const firstTry, parkedAfter = 100 * time.Millisecond, 400 * time.Millisecond

// Freeze stops every process, and holds up new commands, file operations and the watchdog, until thaw.
// It tries until ctx ends. A process that was stopped already stays so.
func (b *Box) Freeze(ctx context.Context) (thaw func(), err error) {
	locked := make(chan struct{})
	go func() {
		b.thawed.Lock()
		select {
		case locked <- struct{}{}:
		case <-ctx.Done():
			b.thawed.Unlock()
		}
	}()
	select {
	case <-locked:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for patience := firstTry; ctx.Err() == nil; patience *= 2 {
		resume, all := b.tryFreeze(ctx, patience)
		if all {
			return func() { resume(); b.thawed.Unlock() }, nil
		}
		resume()
		time.Sleep(firstTry / 10)
	}
	b.thawed.Unlock()
	return nil, context.Cause(ctx)
}

// tryFreeze reports whether all has stopped. Call resume either way.
func (b *Box) tryFreeze(ctx context.Context, patience time.Duration) (resume func(), all bool) {
	b.mu.Lock()
	undo := []func(){b.mu.Unlock}
	resume = func() {
		for _, step := range slices.Backward(undo) {
			step()
		}
	}
	stop := func(table procs.View) bool {
		stopped, all := b.stopAll(ctx, table, patience)
		for _, pid := range stopped {
			undo = append(undo, func() { table.Signal(pid, unix.SIGCONT) })
		}
		return all
	}
	// A kernel with a cache of its own must write that out, while nothing adds to it.
	// A guest that only pretends to loses its own writes, and is stopped all the same.
	if guest, ok := b.instance.(cachingGuest); ok && (!stop(b.table) || !guest.Sync(ctx)) {
		return resume, false
	}
	undo = append(undo, b.pid1.Excuse())
	if guest, ok := b.instance.(interface{ Kernel() procs.View }); ok {
		return resume, stop(guest.Kernel())
	}
	return resume, stop(b.table)
}

// stopAll returns those that it has signalled, in order. A child stops after its parent, and must
// go on before it, or a shell would see its job stop and take the terminal back.
func (b *Box) stopAll(ctx context.Context, table procs.View, patience time.Duration) (stopped []int, all bool) {
	still := func(p procs.Process) bool { return p.Stopped || p.Parked && patience >= parkedAfter }
	signalled := map[int]bool{}
	// A list is not of one moment, so it takes two in a row in which nothing runs.
	for began, calm := time.Now(), 0; calm < 2 && !b.stopped; {
		list, err := table.List()
		if err != nil {
			return stopped, b.pid1.Err() != nil
		}
		list = slices.DeleteFunc(list, func(p procs.Process) bool { return p.Zombie })
		running := map[int]bool{}
		for _, p := range list {
			running[p.PID] = !still(p) || !p.Stopped && !signalled[p.PID]
		}
		calm++
		for _, p := range list {
			if running[p.PID] {
				calm = 0
			}
			if running[p.PID] && !running[p.Parent] {
				table.Signal(p.PID, unix.SIGSTOP)
				if !signalled[p.PID] {
					signalled[p.PID], stopped = true, append(stopped, p.PID)
				}
			}
		}
		if calm == 0 {
			if time.Since(began) > patience || ctx.Err() != nil {
				return stopped, false
			}
			time.Sleep(max(time.Since(began)/8, 100*time.Microsecond))
		}
	}
	return stopped, true
}
