package procs

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// TagLimit is the resource limit that tells a sandbox's processes from the
// host's, where they share a table. The kernel ignores it, every child inherits
// it, and seccomp keeps a process from changing it.
const TagLimit = unix.RLIMIT_RSS

// Holds reports whether a process or thread, by the host's number, is in the sandbox.
func (t Table) Holds(pid int) bool {
	var limit unix.Rlimit
	return t.Tag == 0 || pid > 0 && unix.Prlimit(pid, TagLimit, nil, &limit) == nil && limit.Max == t.Tag
}

// hostPID undoes the numbering in which First is 1.
func (t Table) hostPID(pid int) int {
	if pid == 1 && t.First != 0 {
		return t.First
	}
	return pid
}

// numbers lists every process but the first.
func (t Table) numbers() (pids []int, err error) {
	fd, err := unix.Openat(t.FD, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), "proc")
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if pid, _ := strconv.Atoi(name); pid > 1 && pid != t.First && t.Holds(pid) {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// InGroup returns a process of the sandbox that is in a process group, or 0.
func (t Table) InGroup(group int) int {
	in := func(pid int) bool { own, err := unix.Getpgid(pid); return err == nil && own == group }
	if t.Holds(group) && in(group) {
		return group
	}
	pids, _ := t.numbers() // a group that cannot be found is refused
	for _, pid := range pids {
		if in(pid) {
			return pid
		}
	}
	return 0
}

// KillAll kills the tagged processes that it finds, other than the first.
func (t Table) KillAll() {
	if t.Tag == 0 {
		return
	}
	pids, _ := t.numbers() // its callers go on until none is left
	for _, pid := range pids {
		t.Signal(pid, unix.SIGKILL)
	}
	// A chain of forks outruns that scan, but its head is among the newest processes.
	text, _ := t.readFile("loadavg")
	line := strings.TrimSpace(string(text))
	newest, _ := strconv.Atoi(line[strings.LastIndexByte(line, ' ')+1:])
	for pid := max(newest-4, 2); pid <= newest+4; pid++ {
		// A thread of the first process has the tag too.
		if t.Holds(pid) && unix.Faccessat(t.FD, strconv.Itoa(t.First)+"/task/"+strconv.Itoa(pid), unix.F_OK, 0) != nil {
			t.Signal(pid, unix.SIGKILL)
		}
	}
}
