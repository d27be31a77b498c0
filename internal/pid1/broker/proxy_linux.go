//go:build amd64 || arm64

package broker

import (
	"encoding/json"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/notify"
)

// socket asks the supervisor for a proxied socket in place of an IP socket: one that is connected to it already.
func (c *call) socket() error {
	kind, protocol := c.int(1)&^(unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC), c.int(2)
	datagram := kind == unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_UDP)
	if !datagram && (kind != unix.SOCK_STREAM || protocol != 0 && protocol != unix.IPPROTO_TCP) {
		return unix.EACCES
	}
	return c.forward(wire.SocketRequest{Datagram: datagram, IPv6: c.int(0) == unix.AF_INET6})
}

// dial tells the supervisor where a proxied socket should lead. The kernel never sees the call.
func (c *call) dial(address []byte, flags int) error {
	to, ok := notify.Address(address)
	if !ok {
		return unix.EAFNOSUPPORT
	}
	t := c.descriptor(0)
	if t.err != nil {
		return t.err
	}
	defer unix.Close(t.fd)
	var stat unix.Stat_t
	if unix.Fstat(t.fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return unix.ENOTSOCK
	}
	return c.forward(wire.SocketRequest{Inode: stat.Ino, To: to, Nonblocking: flags&unix.O_NONBLOCK != 0})
}

// connectOut shows the supervisor a connection to an IP address, with its socket. The kernel
// may carry out whatever the caller has swapped in meanwhile: the network namespace confines it.
func (c *call) connectOut() error {
	raw := make([]byte, min(uint32(c.Args[2]), unix.SizeofSockaddrInet6))
	n, _ := notify.Read(int(c.TID), c.Args[1], raw)
	to, ok := notify.Address(raw[:max(n, 0)])
	if !ok {
		return errProceed
	}
	socket, err := c.borrow(c.int(0))
	if err != nil {
		return errProceed
	}
	defer unix.Close(socket)
	return c.forward(wire.SocketRequest{To: to}, socket)
}

func (c *call) forward(request wire.SocketRequest, fds ...int) error {
	request.Mark = c.mark()
	body, _ := json.Marshal(request) // it holds nothing that JSON cannot
	c.forwarded.Store(c.ID, c)
	if err := c.Network.Send(&wire.Message{ID: c.ID, Op: wire.OpSocket, Body: body, FDs: fds}); err != nil {
		c.forwarded.Delete(c.ID)
		return unix.ENETDOWN
	}
	return errAnswered
}

// passAnswers ends each forwarded call as the supervisor says.
func (b *broker) passAnswers() {
	for {
		m, err := b.Network.Receive()
		if err != nil {
			return
		}
		if waiting, ok := b.forwarded.LoadAndDelete(m.ID); ok {
			c := waiting.(*call)
			if m.Op == wire.OpProceed && b.Landlock == nil {
				err = errProceed
			} else if m.Failure != nil {
				err = unix.Errno(m.Failure.Errno)
			} else if len(m.FDs) == 1 {
				if err = unix.SetNonblock(m.FDs[0], c.int(1)&unix.SOCK_NONBLOCK != 0); err == nil {
					err = c.give(m.FDs[0], -1, c.int(1))
				}
			}
			c.answer(err)
		}
		wire.CloseAll(m.FDs)
	}
}
