//go:build !unix

package gateway

import "net"

func awaitReset(*net.TCPConn) bool { return false }
