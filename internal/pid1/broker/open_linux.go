//go:build amd64 || arm64

package broker

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/keep"
)

const tmpFile = unix.O_TMPFILE &^ unix.O_DIRECTORY

func (c *call) open(dir, arg, flags, mode int) error {
	name, err := c.text(arg)
	switch {
	case err != nil:
		return c.unresolved(err)
	case flags&unix.O_PATH != 0:
		return errProceed
	case flags&tmpFile != 0:
		return c.openUnnamed(c.resolve(dir, name, 0), flags, mode)
	case !c.Runtime && (name == "/dev/null" || name == "/dev/tty"), strings.HasSuffix(name, "/"), flags&unix.O_DIRECTORY != 0:
		return errProceed
	}
	// Each open that shm_open and sem_open make has one of these flags.
	if flags&unix.O_RDWR != 0 && flags&(unix.O_NOFOLLOW|unix.O_EXCL) != 0 {
		if file, ok := c.shm(arg); ok {
			return c.openShm(file, flags)
		}
	}
	const exclusive = unix.O_CREAT | unix.O_EXCL
	at, err := c.placeNamed(dir, name, flags&unix.O_NOFOLLOW == 0 && flags&exclusive != exclusive)
	if err != nil {
		return c.unresolved(err)
	}
	return c.openAt(at, flags, mode)
}

// openAt closes the place's descriptor.
func (c *call) openAt(at keep.Place, flags, mode int) error {
	defer unix.Close(at.FD)
	mode = c.masked(mode)
	fd, isNew, err := c.Keeper.Open(c.caller(false), at, flags, uint32(mode), c.takeUmask)
	if isNew {
		c.unmask(target{fd, err}, mode)
	}
	switch {
	case errors.Is(err, keep.ErrFIFO):
		return c.openFIFO(at, flags)
	case err != nil:
		return c.outcome(err)
	case isNew && mode&0o111 == 0:
		defer unix.Close(fd)
		return c.give(fd, -1, flags)
	}
	return c.handOver(fd, flags)
}

// handOver closes our copy before the caller goes on. While it is open, the file cannot be run, and a lock on it would last.
func (c *call) handOver(fd, flags int) error {
	number, err := c.addFD(fd, 0, 0, flags)
	if _ = unix.Close(fd); err != nil {
		return err
	}
	c.Respond(uintptr(c.Listener), number, 0, 0)
	return errAnswered
}

// openUnnamed makes a file that changes nothing until it is linked.
func (c *call) openUnnamed(dir target, flags, mode int) error {
	if dir.err != nil {
		return c.unresolved(dir.err)
	}
	defer dir.close()
	if !c.Keeper.Covers(dir.fd) {
		return errProceed
	} else if c.isStranger() && c.Keeper.OnHost(dir.fd) {
		return unix.EACCES
	}
	c.takeUmask()
	mode = c.masked(mode)
	fd, err := unix.Openat(dir.fd, ".", flags|unix.O_CLOEXEC, uint32(mode))
	if err != nil {
		return err
	}
	c.unmask(target{fd: fd}, mode)
	return c.handOver(fd, flags)
}

// openShm follows no link and waits for no FIFO, since commands can write the folder.
func (c *call) openShm(file string, flags int) error {
	fd, err := unix.Open(file, flags&(unix.O_CREAT|unix.O_EXCL|unix.O_TRUNC)|unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return c.handOver(fd, flags)
}

// restart is the kernel's ERESTARTSYS. With a signal pending, the caller gets EINTR or tries again, as its handler asks.
const restart = unix.Errno(512)

// openFIFO waits for a reader by trying, since an open that blocks could not be given up when the caller is interrupted.
func (c *call) openFIFO(at keep.Place, flags int) error {
	if flags&unix.O_ACCMODE == unix.O_RDONLY {
		return errProceed
	}
	fifo := openPath(unix.AT_FDCWD, target{fd: at.FD}.name(), 0)
	if at.Name != "" {
		fifo.close()
		fifo = openPath(at.FD, at.Name, unix.O_NOFOLLOW)
	}
	var stat unix.Stat_t
	if fifo.err != nil || unix.Fstat(fifo.fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		fifo.close()
		return unix.ENXIO
	}
	// Another thread opens it, which has not taken the caller's identity.
	needs := uint32(unix.W_OK)
	if flags&unix.O_RDWR != 0 {
		needs |= unix.R_OK
	}
	if c.Users && unix.Faccessat2(unix.AT_FDCWD, fifo.name(), needs, unix.AT_EACCESS) != nil {
		fifo.close()
		return unix.EACCES
	}
	if c.later(func() error { defer fifo.close(); return c.awaitReader(fifo, flags) }) {
		return errAnswered
	}
	fifo.close()
	return unix.EAGAIN
}

func (c *call) awaitReader(fifo target, flags int) error {
	signalled := false
	for pause := 50 * time.Microsecond; c.isHeld(); pause = min(2*pause, 5*time.Millisecond) {
		fd, err := unix.Open(fifo.name(), flags&^(unix.O_CREAT|unix.O_NOFOLLOW)|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
			return c.handOver(fd, flags)
		} else if !errors.Is(err, unix.ENXIO) || flags&unix.O_NONBLOCK != 0 {
			return err
		}
		// Twice, since a signal for the process may be on its way to another thread.
		was := signalled
		if signalled = c.Table.HasSignal(int(c.TID)); signalled && was {
			return restart
		}
		time.Sleep(pause)
	}
	return errAnswered
}
