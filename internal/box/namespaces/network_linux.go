//go:build amd64 || arm64

package namespaces

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/vfork"
)

func (i *instance) Dial(ctx context.Context, port int) (net.Conn, error) {
	conn, err := i.dial(ctx, unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	if errors.Is(err, unix.ECONNREFUSED) {
		if conn, err := i.dial(ctx, unix.AF_INET6, &unix.SockaddrInet6{Addr: [16]byte{15: 1}, Port: port}); err == nil {
			return conn, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("connect to port %d of the sandbox: %w", port, err)
	}
	return conn, nil
}

func (i *instance) dial(ctx context.Context, family int, to unix.Sockaddr) (net.Conn, error) {
	// The socket is made in the sandbox's network, by a helper that shares our descriptors.
	var script vfork.Script
	script.Call("enter the sandbox", unix.SYS_SETNS, i.PidFD, unix.CLONE_NEWUSER|unix.CLONE_NEWNET)
	socket := script.Call("make a socket", unix.SYS_SOCKET, family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err := i.WhileOpen(func() error { return script.Run(unix.CLONE_FILES) }); err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(socket.Value()), "connection")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	var failed error
	err = raw.Write(func(fd uintptr) bool {
		failed = unix.Connect(int(fd), to)
		return failed != unix.EINPROGRESS && failed != unix.EALREADY
	})
	if err := errors.Join(ctx.Err(), err); err != nil {
		return nil, err
	}
	if failed != nil {
		return nil, failed
	}
	return net.FileConn(file)
}
