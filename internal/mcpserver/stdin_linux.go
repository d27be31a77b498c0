package mcpserver

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// input returns standard input, in Go's poller where it can be. A request then
// runs on the thread that read it, with no other to wake.
func input() (in io.Reader, restore func()) {
	info, err := os.Stdin.Stat()
	// The mode belongs to the open file, and output must not inherit it.
	shares := func(f *os.File) bool {
		other, err := f.Stat()
		return err != nil || os.SameFile(info, other)
	}
	if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 || shares(os.Stdout) || shares(os.Stderr) {
		return os.Stdin, func() {}
	}
	flags, err := unix.FcntlInt(0, unix.F_GETFL, 0)
	if err != nil || flags&unix.O_NONBLOCK != 0 { // Go polls it already
		return os.Stdin, func() {}
	}
	fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return os.Stdin, func() {}
	}
	_ = unix.SetNonblock(fd, true) // it reads either way
	file := os.NewFile(uintptr(fd), "stdin")
	return file, func() {
		_ = unix.SetNonblock(0, false) // we are about to exit
		file.Close()
	}
}
