//go:build amd64 || arm64

package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// changing holds the flags of an open that may change a file.
const changing = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC

// writes are the other calls that change a file. write itself is never held.
var writes = []uint32{
	unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT,
	unix.SYS_TRUNCATE, unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2,
	unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR,
}

// openRules hold an open for writing. truncates says that this kernel's Landlock does not cover truncation.
func openRules(truncates bool) (rules []refusal) {
	for call, flags := range opens {
		// Landlock checks nothing for an open that is for neither reading nor writing.
		rules = append(rules, refuse(call, unix.EACCES, anyBit(flags, unix.O_WRONLY), anyBit(flags, unix.O_RDWR)))
		if truncates {
			rules = append(rules, refuse(call, unix.EACCES, anyBit(flags, unix.O_TRUNC), noBit(flags, unix.O_ACCMODE)))
		}
		rules = append(rules, ask(call, anyBit(flags, changing)))
	}
	return rules
}

// Brokered returns the second filter of commands in namespaces. What it passes is left to the first.
func Brokered(truncates bool) []unix.SockFilter {
	// Btrfs and bcachefs make folders by ioctl, unseen by Landlock.
	p := begin(slices.Concat(openRules(truncates), []refusal{allowIoctls(unix.FICLONE, unix.FICLONERANGE)}, refuseIoctls(0x94, 0xbc)))
	p.answer(unix.SECCOMP_RET_USER_NOTIF, writes, legacyWrites, []uint32{unix.SYS_CONNECT, unix.SYS_BIND})
	p.answer(errno(unix.EPERM), brokersOwn)
	p.answer(errno(unix.ENOSYS), []uint32{unix.SYS_OPENAT2})
	return p.end(unix.SECCOMP_RET_ALLOW)
}

// Runtime returns the filter of an OCI runtime, which holds its changes to files and nothing else.
func Runtime() []unix.SockFilter {
	p := begin(openRules(false))
	p.answer(unix.SECCOMP_RET_USER_NOTIF, writes, legacyWrites)
	p.answer(errno(unix.ENOSYS), []uint32{unix.SYS_OPENAT2})
	return p.end(unix.SECCOMP_RET_ALLOW)
}

// brokersOwn are the calls with which PID 1 reaches into a caller. The second filter takes them from commands.
var brokersOwn = []uint32{unix.SYS_PROCESS_VM_READV, unix.SYS_PIDFD_GETFD}
