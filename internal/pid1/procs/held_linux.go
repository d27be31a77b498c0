package procs

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxPipe is the most that a process may make a pipe hold, by the kernel's default.
const maxPipe = 1 << 20

// Held is the memory behind processes' descriptors, which no resident size shows.
type Held struct {
	// Device is a tmpfs whose files the caller counts by itself.
	Device uint64

	proc          int
	memfds, pipes map[uint64]*holding // by inode
}

// A holding is one memfd or pipe, with one of the descriptors that lead to it.
type holding struct {
	pid   int
	path  string
	bytes int64
}

// Held finds the memfds and pipes that some processes have open.
func (t Table) Held(list []Process) Held {
	h := Held{proc: t.FD, memfds: map[uint64]*holding{}, pipes: map[uint64]*holding{}}
	for _, p := range list {
		if dir := t.open(p.PID, "fd"); dir != nil {
			h.add(p.PID, dir)
			_ = dir.Close()
		}
	}
	return h
}

func (h Held) add(pid int, dir *os.File) {
	names, _ := dir.Readdirnames(0) // the process may have ended since
	var buffer [32]byte
	for _, name := range names {
		// The link's text comes first: a stat of any other file could wait for a slow file system.
		n, _ := unix.Readlinkat(int(dir.Fd()), name, buffer[:])
		link := buffer[:max(n, 0)]
		var stat unix.Stat_t
		if inode, ok := bytes.CutPrefix(link, []byte("pipe:[")); ok {
			number, _ := strconv.ParseUint(string(bytes.TrimSuffix(inode, []byte("]"))), 10, 64)
			h.pipes[number] = &holding{pid: pid, path: dir.Name() + "/" + name}
		} else if bytes.HasPrefix(link, []byte("/memfd:")) && unix.Fstatat(int(dir.Fd()), name, &stat, 0) == nil {
			h.memfds[stat.Ino] = &holding{pid: pid, bytes: stat.Blocks * 512}
		}
	}
}

// PipeRoom returns the most that the pipes could hold.
func (h Held) PipeRoom() int64 { return int64(len(h.pipes)) * maxPipe }

// MeasurePipes finds out what the pipes do hold.
func (h Held) MeasurePipes() {
	for inode, pipe := range h.pipes {
		// The process may have put any file at that number since, and opening a device can have effects.
		pinned, err := unix.Openat(h.proc, pipe.path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if link, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(pinned)); link == fmt.Sprintf("pipe:[%d]", inode) {
			pipe.bytes = unread(pinned)
		}
		_ = unix.Close(pinned)
	}
}

func unread(pipe int) int64 {
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(pipe), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // FIONREAD
	return int64(n)
}

// Memfds returns the bytes in memfds.
func (h Held) Memfds() int64 { return sum(h.memfds) }

// Piped returns the bytes in pipes, once they are measured.
func (h Held) Piped() int64 { return sum(h.pipes) }

func sum(holdings map[uint64]*holding) (total int64) {
	for _, one := range holdings {
		total += one.bytes
	}
	return total
}

// ByProcess shares the bytes out among PIDs, giving each memfd and pipe to one of its holders.
func (h Held) ByProcess() map[int]int64 {
	shares := map[int]int64{}
	for _, holdings := range []map[uint64]*holding{h.memfds, h.pipes} {
		for _, one := range holdings {
			shares[one.pid] += one.bytes
		}
	}
	return shares
}

// Mapped returns the part of [Table.Private] that lies in h's memfds and device, or in System V segments.
func (t Table) Mapped(p Process, h Held) (total int64) {
	file := t.open(p.PID, "smaps")
	if file == nil {
		return 0
	}
	defer file.Close()
	device := fmt.Sprintf("%02x:%02x", unix.Major(h.Device), unix.Minor(h.Device))
	counted := false
	for lines := bufio.NewScanner(file); lines.Scan(); {
		switch words := strings.Fields(lines.Text()); {
		case len(words) == 3 && words[0] == "Pss:" && counted:
			n, _ := strconv.ParseInt(words[1], 10, 64)
			total += n << 10
		case len(words) >= 5 && !strings.HasSuffix(words[0], ":"): // addresses, mode, offset, device, inode, name
			inode, _ := strconv.ParseUint(words[4], 10, 64)
			name := strings.Join(words[5:], " ")
			counted = strings.HasSuffix(words[1], "s") &&
				(words[3] == device || strings.HasPrefix(name, "/SYSV") || strings.HasPrefix(name, "/memfd:") && h.memfds[inode] != nil)
		}
	}
	return total
}

func (t Table) open(pid int, name string) *os.File {
	path := t.path(pid, name)
	fd, err := unix.Openat(t.FD, path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil // as with read
	}
	return os.NewFile(uintptr(fd), path)
}
