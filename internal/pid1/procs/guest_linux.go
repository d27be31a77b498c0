package procs

import "golang.org/x/sys/unix"

// View is a sandbox's processes: an open /proc, or what its PID 1 says of them.
type View interface {
	List() ([]Process, error)
	Get(pid int) (Process, bool)
	Private(Process) int64
	Held([]Process) Held
	Mapped(Process, Held) int64
	Command(pid int) string
	Signal(pid int, signal unix.Signal)
}

// gVisor lets nobody set MarkLimit, so a guest's marks are in RLIMIT_RSS, which
// it ignores too. Some programs size their buffers by that, hence the offset.
const guestMarks = 1 << 60

// Marking returns the resource limit, and its value, that gives a process a mark.
func (t Table) Marking(mark uint64) (resource int, value uint64) {
	if t.Guest {
		return unix.RLIMIT_RSS, guestMarks + mark
	}
	return MarkLimit, mark
}

// Shared returns the bytes in a machine's memfds, shared mappings, System V segments and initramfs.
func (t Table) Shared() int64 {
	memory, _ := t.readFile("meminfo")
	return sharedIn(memory)
}

func sharedIn(meminfo []byte) int64 { return number(meminfo, "\nShmem:", 0) << 10 }

// Snapshot returns one process, or with pid 0 all but PID 1. gVisor does not
// say which pages are shared, so each process gets a part of all the memory
// that no file backs, in proportion to its resident size.
func (t Table) Snapshot(pid int) ([]Process, error) {
	if pid != 0 {
		if p, ok := t.Get(pid); ok {
			return []Process{p}, nil
		}
		return nil, nil
	}
	list, err := t.List()
	memory, _ := t.readFile("meminfo")
	used := number(memory, "AnonPages:", 0) << 10
	if shared := sharedIn(memory) - t.OwnShared; t.Machine && shared > 1<<20 { // less is not worth a look at every descriptor
		used += shared
		holds := t.Held(list).ByProcess()
		for i, p := range list {
			list[i].Resident += holds[p.PID]
		}
	}
	first, _ := t.Get(1)
	total := first.Resident
	for _, p := range list {
		total += p.Resident
	}
	for i := range list {
		if !t.Machine {
			list[i].MaxTasks = 0 // gVisor does not count our later threads, as the watchdog would assume
		}
		list[i].Resident = int64(float64(used) * float64(list[i].Resident) / float64(max(total, 1)))
	}
	return list, err
}
