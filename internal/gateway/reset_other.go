//go:build !unix

package gateway

func awaitReset(Conn) bool { return false }
