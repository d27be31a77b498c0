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

// rest returns [Process.Stopped] and [Process.Parked], given the state of the first thread.
// One that shows as stopped may have another that is still in a long write.
func (t Table) rest(pid int, state string) (stopped, parked bool) {
	if !strings.Contains("TtZD", state) {
		return false, false
	}
	fd, err := unix.Openat(t.FD, t.path(pid, "task"), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, false
	}
	tasks := os.NewFile(uintptr(fd), "task")
	defer tasks.Close()
	threads, err := tasks.Readdirnames(0)
	if err != nil {
		return false, false
	}
	stopped = true
	for _, thread := range threads {
		stat := t.read(pid, "task/"+thread+"/stat")
		if after := bytes.TrimSpace(stat[bytes.LastIndexByte(stat, ')')+1:]); len(after) > 0 && strings.IndexByte("TtZX", after[0]) >= 0 {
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
