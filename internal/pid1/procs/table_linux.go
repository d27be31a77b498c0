package procs

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
)

// MarkLimit is the resource limit that records which command a process comes
// from. The kernel has ignored it since 2.4, and it survives fork, exec, setsid
// and the death of a parent. Seccomp keeps a command from changing it.
const MarkLimit = unix.RLIMIT_LOCKS

const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture

// Table is an open /proc.
type Table struct {
	FD int
	// Guest says that the kernel is not the host's, and Machine that it is Linux and not gVisor.
	Guest, Machine bool
	// OwnShared is the [Table.Shared] of a machine in which nothing has run yet.
	OwnShared int64
	// Where that is the host's, the table holds only the processes with Tag, and calls First PID 1.
	First int
	Tag   uint64
}

// Host is the caller's own /proc, for looking up single processes.
var Host = Table{FD: unix.AT_FDCWD}

// Process is one entry of a Table.
type Process struct {
	PID, Parent int
	// Mark is 0 for a process that has none.
	Mark uint64
	// Started tells it from a later process with the same number.
	Started uint64
	Zombie  bool
	// Stopped says that a signal has stopped all of its threads, and Parked that any others wait for the broker or after a vfork.
	Stopped, Parked bool
	// IgnoresInterrupt is set for SIGINT, as in what a shell script starts with &.
	IgnoresInterrupt bool
	Threads          int
	// MaxTasks is its RLIMIT_NPROC, or 0 for none.
	MaxTasks int64
	// CPU includes the children that it has waited for.
	CPU      time.Duration
	Resident int64
}

// WithMark returns a function that keeps, of a list, the processes of one command.
func WithMark(mark uint64) func([]Process) []Process {
	return func(list []Process) []Process {
		return slices.DeleteFunc(list, func(p Process) bool { return p.Mark != mark })
	}
}

// List returns every process but PID 1. An error means that some may be missing.
func (t Table) List() (list []Process, err error) {
	pids, err := t.numbers()
	for _, pid := range pids {
		p, failed := t.get(pid)
		if failed == nil {
			list = append(list, p)
		} else if !errors.Is(failed, unix.ESRCH) && !hostfs.Absent(failed) {
			err = failed
		}
	}
	return list, err
}

// Get returns one process, unless it is gone or cannot be read.
func (t Table) Get(pid int) (Process, bool) {
	p, err := t.get(pid)
	return p, err == nil
}

func (t Table) get(pid int) (Process, error) {
	stat, err := t.readFile(t.path(pid, "stat"))
	if err != nil {
		return Process{}, err
	}
	// The name comes first, and may hold spaces and brackets.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 31 || !t.Holds(t.hostPID(pid)) {
		return Process{}, unix.ESRCH
	}
	field := func(number int) int64 { // as proc(5) numbers them
		n, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return n
	}
	limits, err := t.readFile(t.path(pid, "limits"))
	if err != nil && !t.Guest { // gVisor has no such file
		return Process{}, err
	}
	threads, mark := int(field(20)), markIn(limits)
	if t.Guest {
		if mark = uint64(field(25)) - guestMarks; mark >= guestMarks {
			mark = 0
		}
	}
	parent := int(field(4))
	if t.First != 0 && parent == t.First {
		parent = 1
	}
	stopped, parked := t.rest(pid, fields[0])
	return Process{
		Stopped: stopped, Parked: parked,
		PID: pid, Parent: parent, Threads: threads, Started: uint64(field(22)),
		Zombie:           fields[0] == "Z" && threads <= 1,
		IgnoresInterrupt: field(33)&(1<<(unix.SIGINT-1)) != 0,
		Mark:             mark,
		MaxTasks:         number(limits, "Max processes", 1),
		CPU:              time.Duration(field(14)+field(15)+field(16)+field(17)) * tick,
		Resident:         field(24) * int64(os.Getpagesize()),
	}, nil
}

// Mark returns the mark of a process or thread, or 0.
func (t Table) Mark(pid int) uint64 { return markIn(t.read(pid, "limits")) }

func markIn(limits []byte) uint64 { return uint64(number(limits, "Max file locks", 1)) }

// Leader returns the process that a thread belongs to.
func (t Table) Leader(tid int) int { return int(number(t.read(tid, "status"), "\nTgid:", 0)) }

// Umask returns the umask in the start of a thread's status, or the strictest.
func Umask(status []byte) int { return int(statusField(status, "\nUmask:\t", 8, 0o777)) }

// HasSignal reports whether a signal waits that a thread does not block.
func (t Table) HasSignal(tid int) bool {
	status := t.read(tid, "status")
	return (statusField(status, "\nSigPnd:\t", 16, 0)|statusField(status, "\nShdPnd:\t", 16, 0))&^statusField(status, "\nSigBlk:\t", 16, 0) != 0
}

func statusField(status []byte, label string, base int, missing uint64) uint64 {
	_, rest, _ := bytes.Cut(status, []byte(label))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	if n, err := strconv.ParseUint(string(line), base, 64); err == nil {
		return n
	}
	return missing
}

// Private returns a process's share of the memory that no file backs.
func (t Table) Private(p Process) int64 {
	rollup := t.read(p.PID, "smaps_rollup")
	if !bytes.Contains(rollup, []byte("Pss_Anon:")) {
		// Afresh, since it may have ended since it was listed, and then holds nothing.
		now, _ := t.Get(p.PID)
		return now.Resident
	}
	return (number(rollup, "Pss_Anon:", 0) + number(rollup, "Pss_Shmem:", 0) + number(rollup, "SwapPss:", 0)) << 10
}

// Command returns the start of a process's command line, or else its name.
func (t Table) Command(pid int) string {
	line := bytes.TrimRight(t.read(pid, "cmdline"), "\x00")
	if len(line) == 0 { // as in the middle of an exec, for whose new name this read waits
		_, name, _ := bytes.Cut(t.read(pid, "stat"), []byte("("))
		line = name[:max(0, bytes.LastIndexByte(name, ')'))]
	}
	return strings.ToValidUTF8(strings.ReplaceAll(string(line[:min(len(line), 200)]), "\x00", " "), "?")
}

// Signal signals a process, from its own namespace or from outside it.
func (t Table) Signal(pid int, signal unix.Signal) {
	if fd, err := unix.Openat(t.FD, strconv.Itoa(pid), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		if t.Holds(pid) {
			_ = unix.PidfdSendSignal(fd, signal, nil, 0) // it may have ended since
		}
		_ = unix.Close(fd)
	}
}

func (t Table) path(pid int, name string) string {
	file := strconv.Itoa(t.hostPID(pid)) + "/" + name
	if t == Host {
		file = "/proc/" + file
	}
	return file
}

// read is for a detail of a process that was just listed. A lasting failure shows in the next list.
func (t Table) read(pid int, name string) []byte {
	text, _ := t.readFile(t.path(pid, name))
	return text
}

func (t Table) readFile(file string) ([]byte, error) {
	fd, err := unix.Openat(t.FD, file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	buffer := make([]byte, 2048)
	n, err := unix.Read(fd, buffer)
	return buffer[:max(n, 0)], err
}

// number returns the index'th word after a label, or 0.
func number(text []byte, label string, index int) int64 {
	_, rest, _ := bytes.Cut(text, []byte(label))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	words := bytes.Fields(line)
	if index >= len(words) {
		return 0
	}
	n, _ := strconv.ParseInt(string(words[index]), 10, 64)
	return n
}
