//go:build amd64 || arm64

package pid1

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/seccomp"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// helper is what a command needs to be a wire.Helper.
type helper struct {
	ruleset     int
	fds         []int
	servesFiles bool
}

// prepare adds the last steps before a helper's exec.
func (h *helper) prepare(script *vfork.Script) {
	script.Call("apply Landlock", unix.SYS_LANDLOCK_RESTRICT_SELF, h.ruleset, 0)
	filter := seccomp.Helper(h.servesFiles && unix.Geteuid() == 0)
	script.Call("apply seccomp", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	if !h.servesFiles { // with no new privileges, the exec does not bring them back
		script.Call("drop capabilities", unix.SYS_CAPSET, unsafe.Pointer(&capabilityHeader), unsafe.Pointer(new([2]unix.CapUserData)))
	}
	// By way of high numbers, in case these are themselves among the low ones.
	copies := make([]vfork.Result, len(h.fds))
	for i, fd := range h.fds {
		copies[i] = script.Call("copy a descriptor", unix.SYS_FCNTL, fd, unix.F_DUPFD_CLOEXEC, 3+len(h.fds))
	}
	for i, from := range copies {
		script.Call("place a descriptor", unix.SYS_DUP3, from, 3+i, 0)
	}
}
