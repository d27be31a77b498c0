//go:build amd64 || arm64

package seccomp

import "golang.org/x/sys/unix"

// Helper returns a further filter for QEMU and virtiofsd. It refuses the forbidden calls itself: they try
// some as they start, when the broker has nobody to tell, and no command is to blame.
//
// With notRoot, geteuid gives -1. As user 0, virtiofsd insists on trimming its capabilities, which takes one that no sandbox has.
func Helper(notRoot bool) []unix.SockFilter {
	p := begin(nil)
	p.forbid(errno(unix.EPERM))
	if notRoot {
		p.answer(errno(1), []uint32{unix.SYS_GETEUID})
	}
	return p.end(unix.SECCOMP_RET_ALLOW)
}
