//go:build amd64 || arm64

package fault

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// goHandler is the runtime's handler, to which filter jumps.
var goHandler uintptr //nolint:unused // the assembly reads it

// filter is a signal handler, and is never called from Go. It drops a signal
// whose si_code is not above zero. The kernel lets no process send another one above.
func filter() //nolint:unused // the assembly takes its address

func filterAddress() uintptr

// IgnoreForged makes the process ignore each SIGSEGV but the kernel's own. Call it once.
func IgnoreForged() error {
	var action [4]uintptr // the handler, then its flags, restorer and mask, which stay
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGSEGV), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0); errno != 0 {
		return errno
	}
	goHandler, action[0] = action[0], filterAddress()
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGSEGV), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
