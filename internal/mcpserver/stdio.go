package mcpserver

import (
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// polledStdin returns standard input as Go's poller serves it, so that the thread which reads a request also
// carries it out. The mode is shared with every other user of the file, so a terminal, or a socket that is also an output, keeps its own.
func polledStdin() (_ io.Reader, restore func()) {
	in, err := os.Stdin.Stat()
	same := func(out *os.File) bool {
		info, err := out.Stat()
		return err != nil || os.SameFile(in, info)
	}
	if err != nil || in.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 || same(os.Stdout) || same(os.Stderr) {
		return os.Stdin, func() {}
	}
	flags, err := unix.FcntlInt(os.Stdin.Fd(), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_NONBLOCK != 0 {
		return os.Stdin, func() {}
	}
	fd, err := unix.FcntlInt(os.Stdin.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return os.Stdin, func() {}
	}
	_ = unix.SetNonblock(fd, true) // a blocking copy reads as well
	polled := os.NewFile(uintptr(fd), "stdin")
	return polled, func() {
		_ = polled.Close()
		_ = unix.SetNonblock(int(os.Stdin.Fd()), false)
	}
}
