//go:build amd64 || arm64

package box

import "time"

// Usage returns the CPU time that the sandbox's processes have used, and the bytes of memory that they hold.
func (b *Box) Usage() (cpu time.Duration, memory int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return 0, 0
	}
	first, _ := b.table.Get(1) // its figure holds all that it has reaped
	cpu = first.CPU
	for _, p := range b.processesLocked() {
		cpu, memory = cpu+p.CPU, memory+b.table.Private(p)
	}
	return cpu, memory
}
