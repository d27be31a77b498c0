package limits

import (
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
)

// checkMemory returns the memory in use, or whom to kill. It starts from cheap
// figures that can only be too high, and gets exact ones while those pass the limit.
func (w *Watchdog) checkMemory(list []procs.Process, segments int64) (int64, []Breach) {
	if !w.watchesMemory() || len(list) == 0 {
		return 0, nil
	}
	limit := int64(w.limits.Memory)
	held := w.table.Held(list)
	shared, _ := w.scratchUse()
	shared += segments + held.Memfds()
	// Resident sizes count shared pages many times.
	_, resident := heaviest(list, func(p procs.Process) int64 { return p.Resident })
	if shared+resident+held.PipeRoom() <= limit {
		return shared + resident, nil
	}

	held.MeasurePipes()
	outside := shared + held.Piped()
	if outside+resident <= limit {
		return outside + resident, nil
	}
	total, holds := outside, held.ByProcess()
	mark, _ := heaviest(list, func(p procs.Process) int64 {
		private := w.table.Private(p)
		total += private
		return private + holds[p.PID]
	})
	if total > limit && shared > 0 {
		// What a process has mapped of the shared memory has been counted twice.
		var scratch unix.Stat_t
		if unix.Fstat(w.scratch, &scratch) == nil {
			held.Device = scratch.Dev
		}
		total = outside
		for _, p := range list {
			// Before and after, since the process may map or unmap it meanwhile, as it does when it exits.
			before := w.table.Mapped(p, held)
			total += w.table.Private(p) - max(before, w.table.Mapped(p, held))
		}
	}
	if total <= limit {
		return total, nil
	}
	return 0, []Breach{{mark, Memory}}
}
