package seccomp

import "golang.org/x/sys/unix"

// x32 calls report this architecture too, but their numbers have bit 30 set and so match no rule.
const architecture = unix.AUDIT_ARCH_X86_64

// legacy holds older spellings of allowed calls, which arm64 never had.
var legacy = []uint32{
	unix.SYS_OPEN, unix.SYS_CREAT, unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_ACCESS, unix.SYS_GETDENTS,
	unix.SYS_MKDIR, unix.SYS_RMDIR, unix.SYS_MKNOD, unix.SYS_UNLINK, unix.SYS_RENAME, unix.SYS_LINK,
	unix.SYS_SYMLINK, unix.SYS_READLINK, unix.SYS_CHMOD, unix.SYS_CHOWN, unix.SYS_LCHOWN, unix.SYS_UTIME,
	unix.SYS_UTIMES, unix.SYS_FUTIMESAT, unix.SYS_DUP2, unix.SYS_PIPE, unix.SYS_POLL, unix.SYS_SELECT,
	unix.SYS_EPOLL_CREATE, unix.SYS_EPOLL_WAIT, unix.SYS_EVENTFD, unix.SYS_SIGNALFD, unix.SYS_INOTIFY_INIT,
	unix.SYS_FORK, unix.SYS_VFORK, unix.SYS_GETPGRP, unix.SYS_PAUSE, unix.SYS_ALARM, unix.SYS_TIME,
	unix.SYS_ARCH_PRCTL,
}

var legacyForks = []uint32{unix.SYS_FORK, unix.SYS_VFORK}

func legacyModeRefusals(bits uint32) []refusal {
	return []refusal{
		refuse(unix.SYS_CREAT, unix.EPERM, anyBit(1, bits)),
		refuse(unix.SYS_MKNOD, unix.EPERM, anyBit(1, bits)),
		refuse(unix.SYS_OPEN, unix.EPERM, anyBit(1, creating), anyBit(2, bits)),
	}
}

// opens maps each call that opens a file to the argument that holds its flags.
var opens = map[uint32]uint32{unix.SYS_OPENAT: 2, unix.SYS_OPEN: 1}

// chowns does so with the argument that holds the user.
var chowns = map[uint32]uint32{unix.SYS_FCHOWN: 1, unix.SYS_FCHOWNAT: 2, unix.SYS_CHOWN: 1, unix.SYS_LCHOWN: 1}

var legacyWrites = []uint32{
	unix.SYS_CREAT, unix.SYS_MKDIR, unix.SYS_MKNOD, unix.SYS_SYMLINK, unix.SYS_UNLINK, unix.SYS_RMDIR, unix.SYS_RENAME, unix.SYS_LINK, unix.SYS_CHMOD,
}

// chmods maps each call that sets a mode to the argument that holds it.
var chmods = map[uint32]uint32{unix.SYS_FCHMOD: 1, unix.SYS_FCHMODAT: 2, unix.SYS_FCHMODAT2: 2, unix.SYS_CHMOD: 1}
