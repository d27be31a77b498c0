//go:build unix

package gateway

import (
	"net"
	"syscall"
)

// awaitReset reports whether conn failed before its read deadline. It is for a
// connection that has been read to its end, after which reads report nothing.
func awaitReset(conn Conn) bool {
	if stream, ok := conn.(interface{ AwaitReset() bool }); ok {
		return stream.AwaitReset()
	}
	raw, err := conn.(*net.TCPConn).SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		pending, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_ERROR)
		return pending != 0
	}) == nil
}
