package limits

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

// answerTimeout is how long a sandbox's start waits for systemd.
var answerTimeout = 10 * time.Second

// connect reaches systemd on its private socket, which needs no D-Bus daemon. All ends at ctx's deadline.
func connect(ctx context.Context, socket string) (*systemd.Conn, error) {
	return systemd.NewConnection(func() (*dbus.Conn, error) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
		if err != nil {
			return nil, err
		}
		deadline, _ := ctx.Deadline()
		bus, _ := dbus.NewConn(conn) // only an option can fail
		raw, err := conn.SyscallConn()
		if err = cmp.Or(err, conn.SetDeadline(deadline), bus.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(unix.Geteuid()))})); err == nil {
			_ = raw.Control(func(fd uintptr) { err = awaitPeer(ctx, int(fd)) })
		}
		if err != nil {
			return nil, errors.Join(err, bus.Close())
		}
		return bus, nil
	})
}

// awaitPeer waits until systemd has read the greeting, since it overlooks a call that shares a read with that.
// It refuses one outside our PID namespace, as when a container is lent the host's socket: there our PIDs name other processes.
func awaitPeer(ctx context.Context, fd int) error {
	if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil || peer.Pid == 0 {
		return cmp.Or(err, errors.New("it runs outside this PID namespace"))
	}
	for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
		if unread, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ); err != nil || unread == 0 {
			return err
		}
	}
	return ctx.Err()
}
