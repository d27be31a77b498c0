package procs

import (
	"bytes"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// parkedIn names the kernel's functions in which a thread waits, with no change to a file half made, and takes no signal but SIGKILL.
var parkedIn = []string{"seccomp", "kernel_clone", "vfork"}

// Working reports whether a thread of any process but PID 1 runs, or waits for a CPU or a disk.
func (t Table) Working() bool {
	pids, _ := t.numbers() // one that is missed counts as asleep
	for _, pid := range pids {
		threads, _ := t.threads(pid)
		if slices.ContainsFunc(threads, func(thread string) bool { return t.isIn(pid, thread, "RD") }) {
			return true
		}
	}
	return false
}

func (t Table) threads(pid int) ([]string, error) {
	fd, err := unix.Openat(t.FD, t.path(pid, "task"), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	tasks := os.NewFile(uintptr(fd), "task")
	defer tasks.Close()
	return tasks.Readdirnames(0)
}

// isIn reports whether a thread is in one of some states.
func (t Table) isIn(pid int, thread, states string) bool {
	stat := t.read(pid, "task/"+thread+"/stat")
	after := bytes.TrimSpace(stat[bytes.LastIndexByte(stat, ')')+1:])
	return len(after) > 0 && strings.IndexByte(states, after[0]) >= 0
}

// rest returns [Process.Stopped] and [Process.Parked], given the state of the first thread.
// One that shows as stopped may have another that is still in a long write.
func (t Table) rest(pid int, state string) (stopped, parked bool) {
	if !strings.Contains("TtZD", state) {
		return false, false
	}
	threads, err := t.threads(pid)
	if err != nil {
		return false, false
	}
	stopped = true
	for _, thread := range threads {
		if t.isIn(pid, thread, "TtZX") {
			continue
		}
		stopped = false
		at := string(t.read(pid, "task/"+thread+"/wchan"))
		if !slices.ContainsFunc(parkedIn, func(name string) bool { return strings.Contains(at, name) }) {
			return false, false
		}
	}
	return stopped, true
}
