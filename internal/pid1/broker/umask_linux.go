//go:build amd64 || arm64

package broker

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
)

// maxStatus has room for a thousand groups.
const maxStatus = 8 << 10

// statusOf returns a thread's status, until the next call. The last one's file stays open: once that thread has gone, reading it fails, whoever has its number.
func (w *worker) statusOf(proc, tid int) []byte {
	if w.text == nil {
		w.text = make([]byte, maxStatus)
	}
	n, err := -1, error(unix.ESRCH)
	if w.tid == tid {
		n, err = unix.Pread(w.status, w.text, 0)
	}
	if err != nil {
		_ = unix.Close(w.status)
		w.tid = tid
		w.status, _ = unix.Openat(proc, strconv.Itoa(tid)+"/status", unix.O_RDONLY|unix.O_CLOEXEC, 0) // the read fails too
		n, _ = unix.Pread(w.status, w.text, 0)
	}
	return w.text[:max(n, 0)]
}

func (w *worker) umaskOf(proc, tid int) int { return procs.Umask(w.statusOf(proc, tid)) }

// takeUmask gives this thread the caller's umask. The kernel then applies it, or a folder's default ACL.
func (c *call) takeUmask() {
	if c.worker.shares {
		return
	}
	if w, umask := c.worker, c.worker.umaskOf(c.Table.FD, int(c.TID)); umask != w.umask {
		w.umask = umask
		unix.Umask(umask)
	}
}

// masked applies the caller's umask to a new file's mode, where the kernel cannot.
func (c *call) masked(mode int) int {
	if c.worker.shares {
		return mode &^ c.worker.umaskOf(c.Table.FD, int(c.TID))
	}
	return mode
}

// unmask gives a new file what a shared umask has taken from its masked mode.
func (c *call) unmask(made target, mode int) {
	var stat unix.Stat_t
	if c.worker.shares && mode&c.worker.umask != 0 && made.err == nil && unix.Fstat(made.fd, &stat) == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		_ = unix.Chmod(made.name(), stat.Mode&0o7777|uint32(mode&c.worker.umask)) // a stricter mode is safe
	}
}
