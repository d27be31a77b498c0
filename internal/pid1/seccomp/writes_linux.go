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

// foreignOwners give an action to each chown that names another user or group.
func foreignOwners(action, user, group uint32) (rules []refusal) {
	for call, arg := range chowns {
		rules = append(rules,
			refusal{call, action, []condition{noneOf(arg, user, ^uint32(0))}}, refusal{call, action, []condition{noneOf(arg+1, group, ^uint32(0))}})
	}
	return rules
}

// second ends a second filter with what both kinds share. What it passes is left to the first.
// openat2 says that Landlock alone refuses every open that openRules do, since that call's flags can change after the broker has read them.
func second(rules []refusal, held []uint32, openat2 bool) []unix.SockFilter {
	p := begin(append(rules,
		// Once the broker is gone, a listener of a command's own could answer in its place.
		refuse(unix.SYS_SECCOMP, unix.EBUSY, oneOf(0, unix.SECCOMP_SET_MODE_FILTER), anyBit(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),
		// Commands share PID 1's user, and could otherwise starve it of descriptors.
		ask(unix.SYS_PRLIMIT64, noneOf(0, 0), noneOf(2, 0)), ask(unix.SYS_PRLIMIT64, noneOf(0, 0), noneOf(2, 0).high()),
	))
	if !openat2 {
		p.answer(errno(unix.ENOSYS), []uint32{unix.SYS_OPENAT2})
	}
	p.forbid(unix.SECCOMP_RET_USER_NOTIF)
	p.answer(unix.SECCOMP_RET_USER_NOTIF, held, writes, legacyWrites, []uint32{unix.SYS_OPENAT2, unix.SYS_BIND})
	return p.end(unix.SECCOMP_RET_ALLOW)
}

// Brokered returns the second filter of commands in namespaces.
func Brokered(truncates bool) []unix.SockFilter {
	return second(slices.Concat(
		openRules(truncates), foreignOwners(unix.SECCOMP_RET_USER_NOTIF, uint32(unix.Geteuid()), uint32(unix.Getegid())),
		// touch sets the times by name when it cannot open the file. Programs that could open it use the descriptor, which is not held.
		[]refusal{ask(unix.SYS_UTIMENSAT, noneOf(1, 0)), ask(unix.SYS_UTIMENSAT, noneOf(1, 0).high())},
		// Btrfs and bcachefs make folders by ioctl, unseen by Landlock.
		[]refusal{allowIoctls(unix.FICLONE, unix.FICLONERANGE)}, refuseIoctls(0x94, 0xbc),
	), []uint32{unix.SYS_CONNECT}, !truncates)
}

// Runtime returns the filter of an OCI runtime, which holds its changes to files and nothing else.
func Runtime() []unix.SockFilter {
	p := begin(append(openRules(false),
		// A process can have one listener, which is the broker. gVisor's systrap wants its own, and does without
		// only if told that the kernel has none.
		refuse(unix.SYS_SECCOMP, unix.EINVAL, oneOf(0, unix.SECCOMP_SET_MODE_FILTER), anyBit(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),
	))
	// gVisor cannot link or mount a file without openat2. Its flags could change once the broker has read them,
	// but only in a runtime that was taken over, which can change a path in the same way.
	p.answer(unix.SECCOMP_RET_USER_NOTIF, writes, legacyWrites, []uint32{unix.SYS_OPENAT2})
	return p.end(unix.SECCOMP_RET_ALLOW)
}
