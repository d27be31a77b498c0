package wire

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

// OpenTerminal makes a terminal through a multiplexer such as /dev/ptmx.
func OpenTerminal(ptmx string, rows, cols uint16) (master, terminal int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open(ptmx, flags, 0); err != nil {
		return -1, -1, err
	}
	err = errors.Join(
		unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols}),
	)
	if err == nil {
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
		if errno == 0 {
			return master, int(peer), nil
		}
		err = errno
	}
	if errors.Is(err, unix.ENOTTY) { // gVisor opens the other side only by its name
		var number uint32
		if number, err = unix.IoctlGetUint32(master, unix.TIOCGPTN); err == nil {
			if terminal, err = unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0); err == nil {
				return master, terminal, nil
			}
		}
	}
	_ = unix.Close(master)
	return -1, -1, err
}
