package cli

import (
	"cmp"
	"os"

	"golang.org/x/sys/unix"
)

// openTerminal returns the terminal at which a person watches this command, or
// nil. A program that captures stderr may still have passed its own terminal
// on, and must not have a question appear there.
func openTerminal() *os.File {
	if !isTerminal(os.Stderr) {
		return nil
	}
	// The kernel would stop a background job at its first read.
	if group, err := unix.IoctlGetUint32(unix.Stderr, unix.TIOCGPGRP); err != nil || int(group) != unix.Getpgrp() {
		return nil
	}
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	return tty
}

func discardTyped(tty *os.File) error {
	// Fd would make reads blocking, and deaf to a deadline.
	conn, err := tty.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := conn.Control(func(fd uintptr) { err = unix.IoctlSetInt(int(fd), unix.TCFLSH, unix.TCIFLUSH) })
	return cmp.Or(controlErr, err)
}
