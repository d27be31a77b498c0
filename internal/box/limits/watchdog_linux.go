package limits

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// Names of limits, as the policy spells them.
const (
	Timeout   = "timeout"
	Memory    = "memory"
	Processes = "processes"
	CPUTime   = "cpu_time"
	OpenFiles = "open_files"
	FileSize  = "file_size"
	Tmp       = "tmp"
)

const (
	shortestPause = 5 * time.Millisecond
	longestPause  = 100 * time.Millisecond
	// fillRate is faster than a program can touch new memory, in bytes a second.
	fillRate = 8 << 30
)

// Watchdog enforces the limits that no cgroup binds, and finds out whose fault
// it is when one is reached. It runs in the supervisor, out of the commands'
// reach. It is not safe for concurrent use.
type Watchdog struct {
	// Guest says that the table is another kernel's.
	Guest bool

	limits  policy.Limits
	group   *Group
	table   procs.View
	scratch int // a descriptor in the private tmpfs, or -1

	running map[uint64]*command
	refused int64

	// For the CPU share: the time used when last seen, and how far that is ahead of the allowance.
	used, debt time.Duration
	seen       time.Time
	stopped    []int

	// last is the latest list of processes, and still how many in a row showed no change.
	last  []procs.Process
	still int
}

// command is the account of one running command.
type command struct {
	oom, refused int64 // the cgroups' counts when it began
	filledTmp    bool  // the private tmpfs was seen all but full
	crowded      bool  // another command ran beside it
	// charged chooses the processes whose CPU time counts, beyond the part that
	// is free. It is nil for a long-running command between calls.
	charged func([]procs.Process) []procs.Process
	free    time.Duration
	// orphans is the CPU time of its processes that PID 1 will reap, as last seen.
	orphans map[int]time.Duration
	reaped  time.Duration
}

// Breach says that the processes with a mark must be killed.
type Breach struct {
	Mark  uint64
	Limit string
}

// NewWatchdog watches the processes in a sandbox's table.
func NewWatchdog(l policy.Limits, group *Group, table procs.View, scratch int) *Watchdog {
	return &Watchdog{limits: l, group: group, table: table, scratch: scratch, running: map[uint64]*command{}}
}

// Begin opens the account of a command that is about to start. A long-running
// one has no limit on its CPU time outside calls. It returns how soon to Check.
func (w *Watchdog) Begin(mark uint64, longRunning bool) time.Duration {
	c := &command{oom: w.group.oom.read(), refused: w.group.refused.read(), crowded: len(w.running) > 0}
	if !longRunning {
		c.charged = procs.WithMark(mark)
	}
	for _, other := range w.running {
		other.crowded = true
	}
	w.running[mark], w.still = c, 0
	return w.pause(0)
}

// BeginCall allows some processes of a long-running command the CPU time of one command, from now.
func (w *Watchdog) BeginCall(mark uint64, charged func([]procs.Process) []procs.Process) {
	if c := w.running[mark]; c != nil && w.limits.CPUTime > 0 {
		c.charged, c.orphans, c.reaped = charged, nil, 0
		list, _ := w.table.List() // what it misses is charged to the call
		c.free = c.cpuTime(list)
	}
}

// EndCall lifts that limit.
func (w *Watchdog) EndCall(mark uint64) {
	if c := w.running[mark]; c != nil {
		c.charged = nil
	}
}

func (w *Watchdog) watchesMemory() bool { return w.limits.Memory > 0 && w.group.Memory == "" }
func (w *Watchdog) watchesCPUs() bool   { return w.limits.CPUs > 0 && w.group.CPUs == "" }
func (w *Watchdog) watchesProcesses() bool {
	return w.limits.Processes > 0 && w.group.Processes == ""
}

func (w *Watchdog) watchesCPUTime() bool {
	for _, c := range w.running {
		if c.charged != nil {
			return w.limits.CPUTime > 0
		}
	}
	return false
}

// pause is how long the limits are safe for, with this much memory in use.
func (w *Watchdog) pause(memory int64) time.Duration {
	pause := longestPause
	if w.watchesMemory() {
		pause = min(pause, time.Duration(float64(int64(w.limits.Memory)-memory)/fillRate*float64(time.Second)))
	}
	if w.watchesCPUs() || w.watchesCPUTime() || w.watchesProcesses() && w.limits.Processes < 1024 {
		pause = min(pause, 20*time.Millisecond)
	}
	return max(pause, shortestPause)
}

// Check looks at the sandbox once, given the bytes of its System V shared memory.
// It returns how soon to look again, which is 0 when nothing runs.
func (w *Watchdog) Check(segments int64) (_ []Breach, pause time.Duration, err error) {
	began := time.Now()
	var list []procs.Process
	refused := w.group.refused.read()
	if w.watchesMemory() || w.watchesCPUs() || w.watchesProcesses() || w.watchesCPUTime() ||
		len(w.running) == 0 || refused > w.refused {
		if list, err = w.table.List(); err != nil {
			return nil, 0, err
		}
	}
	if _, full := w.scratchUse(); full {
		for _, c := range w.running {
			c.filledTmp = true
		}
	}
	breaches := w.checkProcesses(refused, list, 0)
	memory, hog := w.checkMemory(list, segments)
	breaches = append(append(breaches, hog...), w.checkCPUTime(list)...)
	if w.watchesCPUs() {
		w.throttle(list)
	}
	if len(list) == 0 && len(w.running) == 0 {
		w.seen = time.Time{}
		return nil, 0, nil
	}
	// With thousands of processes a look takes long, and must not take a whole core.
	return breaches, w.relax(max(w.pause(memory), min(4*time.Since(began), time.Second)), list), nil
}

// relax lengthens a guest's pause while every process sleeps, since a look wakes its whole kernel.
func (w *Watchdog) relax(pause time.Duration, list []procs.Process) time.Duration {
	if !w.Guest || w.watchesCPUs() { // they may be still because throttle has stopped them
		return pause
	}
	w.still++
	if list == nil || !slices.EqualFunc(list, w.last, func(a, b procs.Process) bool { return a.PID == b.PID && a.CPU == b.CPU }) {
		w.still = 0
	}
	w.last = list
	return max(pause, min(pause<<min(w.still/4, 8), time.Second))
}

// NeedsSegments says whether Check must be told the bytes of System V shared memory. A guest's table includes them.
func (w *Watchdog) NeedsSegments() bool { return w.watchesMemory() && !w.Guest }

// heaviest returns the mark whose processes weigh most, and the weight of all.
func heaviest(list []procs.Process, weigh func(procs.Process) int64) (mark uint64, total int64) {
	weights := map[uint64]int64{}
	for _, p := range list {
		weight := weigh(p)
		total += weight
		if weights[p.Mark] += weight; weights[p.Mark] >= weights[mark] {
			mark = p.Mark
		}
	}
	return mark, total
}

// checkProcesses counts the listed tasks, and those that ran beside them until a moment ago.
// A refused fork is acted on once, so its count must be read before the list that shows whose it was.
func (w *Watchdog) checkProcesses(refused int64, list []procs.Process, ended int64) []Breach {
	mark, tasks := heaviest(list, func(p procs.Process) int64 { return int64(p.Threads) })
	tasks += ended
	full := refused > w.refused
	if w.watchesProcesses() && tasks > 1 {
		// The rlimit counts PID 1's threads too, and they may have grown since it was set.
		first, _ := w.table.Get(1)
		full = tasks > int64(w.limits.Processes) || slices.ContainsFunc(list, func(p procs.Process) bool {
			return p.Mark == mark && p.MaxTasks > 0 && tasks+int64(first.Threads) >= p.MaxTasks
		})
	}
	// If the crowd has gone by now, those who are left did not cause it.
	w.refused = refused
	if !full || tasks <= int64(w.limits.Processes)/2 {
		return nil
	}
	return []Breach{{mark, Processes}}
}

// scratchUse returns the bytes in the private tmpfs, and whether it is all but full.
func (w *Watchdog) scratchUse() (used int64, full bool) {
	var stat unix.Statfs_t
	if w.scratch < 0 || unix.Fstatfs(w.scratch, &stat) != nil {
		return 0, false
	}
	return int64(stat.Blocks-stat.Bfree) * stat.Bsize, stat.Bfree <= stat.Blocks/10 || stat.Ffree == 0
}

func (w *Watchdog) checkCPUTime(list []procs.Process) (breaches []Breach) {
	if w.limits.CPUTime == 0 {
		return nil
	}
	for mark, c := range w.running {
		if c.charged != nil && c.cpuTime(list)-c.free > w.limits.CPUTime {
			breaches = append(breaches, Breach{mark, CPUTime})
		}
	}
	return breaches
}

// cpuTime brings the account up to date, and returns its total.
func (c *command) cpuTime(list []procs.Process) time.Duration {
	var live time.Duration
	orphans := map[int]time.Duration{}
	for _, p := range c.charged(slices.Clone(list)) {
		live += p.CPU
		delete(c.orphans, p.PID)
		if p.Parent == 1 {
			orphans[p.PID] = p.CPU
		}
	}
	for _, gone := range c.orphans {
		c.reaped += gone
	}
	c.orphans = orphans
	return live + c.reaped
}

// throttle holds the sandbox to its CPU share by stopping its processes while they are ahead of it.
func (w *Watchdog) throttle(list []procs.Process) {
	first, _ := w.table.Get(1) // its figure holds all that it has reaped
	used, now := first.CPU, time.Now()
	for _, p := range list {
		used += p.CPU
	}
	if !w.seen.IsZero() {
		allowance := time.Duration(float64(now.Sub(w.seen)) * w.limits.CPUs)
		w.debt = max(w.debt+max(used-w.used, 0)-allowance, -20*time.Millisecond)
	}
	w.used, w.seen = used, now
	if w.debt > 0 {
		w.stopped = w.stopped[:0]
		for _, p := range list {
			w.table.Signal(p.PID, unix.SIGSTOP)
			w.stopped = append(w.stopped, p.PID)
		}
		return
	}
	for _, pid := range w.stopped {
		w.table.Signal(pid, unix.SIGCONT)
	}
	w.stopped = nil
}
