package wire

import "net/netip"

// Landlock is the set-up of a sandbox that has no namespaces. Its paths are the
// host's, and its first descriptors are the commands' ruleset and the socket for OpSocket.
type Landlock struct {
	ABI int
	// Tag tells the sandbox's processes from the host's. See procs.TagLimit.
	Tag uint64
	// Writable lists the trees in which commands may change attributes and reach sockets.
	Writable []string
	// Shm is the folder that stands for /dev/shm, if there is one.
	Shm string
	// Ignore is the user's git ignore file.
	Ignore string
	// Devices says that the policy grants a device, whose ioctls are unknown.
	Devices bool
}

// OpSocket is PID 1's request, on a socket of its own, with a SocketRequest as its Body.
const OpSocket Op = "socket"

// OpProceed answers one that brought its socket along: the kernel is to carry the call out, inside the sandbox.
const OpProceed Op = "proceed"

// SocketRequest asks for a socket that is connected to the supervisor or, with To set, for one to lead there.
type SocketRequest struct {
	Mark           uint64
	Datagram, IPv6 bool

	Inode       uint64
	To          netip.AddrPort
	Nonblocking bool
}
