//go:build amd64 || arm64

package seccomp

import "golang.org/x/sys/unix"

// NotRoot returns a filter under which geteuid gives -1. As user 0, virtiofsd insists on
// trimming its capabilities, which takes one that no sandbox has.
func NotRoot() []unix.SockFilter {
	p := begin(nil)
	p.answer(errno(1), []uint32{unix.SYS_GETEUID})
	return p.end(unix.SECCOMP_RET_ALLOW)
}
