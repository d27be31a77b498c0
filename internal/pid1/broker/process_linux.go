//go:build amd64 || arm64

package broker

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/notify"
)

// onProcess lets a call reach a command, and no other process.
func (c *call) onProcess(pid int) error {
	switch {
	case pid <= 0:
		return unix.EINVAL
	case !c.Table.Holds(pid):
		if _, err := unix.Getsid(pid); err != nil {
			return err
		}
		return unix.EPERM
	}
	// PID 1's threads have the tag too. So has a child that has yet to exec, and
	// stopping that would stop PID 1. All of these share our memory.
	var seen [len(marker)]byte
	_, _ = notify.Read(pid, uint64(uintptr(unsafe.Pointer(&marker))), seen[:])
	if seen == marker {
		return unix.EPERM
	}
	return errProceed
}

// marker is random, so only a process with our memory holds it.
var marker [16]byte

// onProcessOrGroup takes a negative number for a process group. Each command
// starts a session, so a group lies wholly inside the sandbox or wholly outside.
func (c *call) onProcessOrGroup(pid int) error {
	switch {
	case pid > 0:
		return c.onProcess(pid)
	case pid == -1:
		return unix.EPERM
	}
	if member := c.Table.InGroup(-pid); member != 0 {
		return c.onProcess(member)
	}
	return unix.ESRCH
}

// childsEnd is how long, in milliseconds, a kill call waits for the caller's own child to end.
const childsEnd = 100

// kill ends a shell's child before it answers. Otherwise the child's SIGCHLD
// could interrupt the next call of `kill $a $b`, which dash would not repeat.
func (c *call) kill() error {
	pid, signal := c.int(0), unix.Signal(c.int(1))
	verdict := c.onProcessOrGroup(pid)
	if !errors.Is(verdict, errProceed) || pid < 0 || signal != unix.SIGTERM && signal != unix.SIGKILL {
		return verdict
	}
	child, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return verdict
	}
	if p, _ := c.Table.Get(pid); p.Parent == int(c.TID) && c.later(func() error {
		defer unix.Close(child)
		err := unix.PidfdSendSignal(child, signal, nil, 0)
		if err == nil {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(child), Events: unix.POLLIN}}, childsEnd)
		}
		return err
	}) {
		return errAnswered
	}
	_ = unix.Close(child)
	return verdict
}
