//go:build amd64 || arm64

package broker

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"golang.org/x/sys/unix"
)

// connect, without namespaces, never goes on to the kernel, which could free a proxied socket for other uses.
func (c *call) connect() error {
	if c.Landlock == nil {
		return c.connectOut()
	}
	var address [128]byte // struct sockaddr_storage
	size := c.int(2)
	if size < 3 || size > len(address) {
		return unix.EINVAL
	}
	if err := c.bytes(1, address[:size]); err != nil {
		return err
	}
	flags, err := strconv.ParseInt(c.info(c.int(0), "flags"), 8, 0)
	if err != nil {
		return unix.EBADF
	}
	if binary.NativeEndian.Uint16(address[:]) != unix.AF_UNIX {
		return c.dial(address[:size], int(flags))
	}
	name, _, _ := bytes.Cut(address[2:], []byte{0})
	if len(name) == 0 { // an abstract name could be anyone's
		return unix.EACCES
	}
	return c.connectUnix(string(name), int(flags))
}

// connectUnix reaches a socket in a writable tree. A container's profile may
// not let us borrow the caller's socket, so a new one takes its number.
func (c *call) connectUnix(name string, flags int) error {
	t := c.resolve(unix.AT_FDCWD, name, 0)
	if t.err != nil {
		return t.err
	}
	if _, writable := c.place(t); !writable {
		_ = unix.Close(t.fd)
		return unix.EACCES
	}
	if c.later(func() error { return c.connectTo(t, flags) }) {
		return errAnswered
	}
	_ = unix.Close(t.fd)
	return unix.EAGAIN
}

func (c *call) connectTo(t target, flags int) error {
	defer unix.Close(t.fd)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags&unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for err = unix.EINTR; err == unix.EINTR; {
		err = unix.Connect(fd, &unix.SockaddrUnix{Name: t.name()})
	}
	if err != nil {
		return err
	}
	return c.give(fd, c.int(0), flags)
}
