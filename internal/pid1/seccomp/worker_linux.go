//go:build amd64 || arm64

package seccomp

import "golang.org/x/sys/unix"

// Worker returns the filter of a process that works on hostile files. It starts no process, runs no program,
// makes no socket and mounts nothing.
func Worker() []unix.SockFilter {
	p := begin(append(modeRefusals(unix.S_ISUID, true), refuse(unix.SYS_CLONE, unix.EPERM, noBit(0, unix.CLONE_THREAD))))
	p.forbid(errno(unix.EPERM))
	p.answer(errno(unix.EPERM), legacyForks, []uint32{unix.SYS_EXECVE, unix.SYS_EXECVEAT, unix.SYS_SOCKET, unix.SYS_SOCKETPAIR, unix.SYS_PTRACE})
	p.answer(unix.SECCOMP_RET_ALLOW, allowed, legacy, []uint32{unix.SYS_OPENAT2})
	return p.end(errno(unix.ENOSYS))
}
