package wire

import (
	"net/netip"
)

// Requests to a guest: a PID 1 on another kernel, with which no descriptor can be shared.
const (
	OpRun    Op = "run"    // to the stage: start the runtime, which takes over the socket
	OpTable  Op = "table"  // list the processes, or only PID, in Body
	OpName   Op = "name"   // the command line of PID, in Data
	OpPoke   Op = "poke"   // send Signal to PID; no reply
	OpDial   Op = "dial"   // join the message's stream to Port on the guest's loopback
	OpResize Op = "resize" // give command Target's terminal the size in Spawn; no reply
	OpTry    Op = "try"    // look up the path in Data, and say how that failed
	OpSync   Op = "sync"   // write out all that the kernel holds back from files
)

// Requests from a guest. Each opens one stream, which carries the reply.
const (
	OpQuery   Op = "query"   // a DNS query in Data; the stream carries an Answer
	OpConnect Op = "connect" // a program has connected to the address in Data
)

// Frames of the stream Target. None has a reply.
const (
	OpData   Op = "data"
	OpCredit Op = "credit" // Size more bytes may be sent
	OpEnd    Op = "end"    // no more data follows
	OpClose  Op = "close"  // the sender has let the stream go; with no OpEnd before it, this is a reset
)

// A guest keeps within these numbers of open requests.
const (
	MaxConnections = 1024
	MaxQueries     = 64
)

// WholeProc is a Proc with nothing masked, for a runtime that mounts its own.
const WholeProc Kind = "wholeproc"

// Stage turns a sandbox into the surroundings of an OCI runtime.
type Stage struct {
	// Args start with the runtime's path.
	Args []string
	// Cgroups counts the descriptors before the message's last, by which the runtime joins its cgroups.
	Cgroups int
}

// Guest is the part of a Setup that only a guest needs.
type Guest struct {
	// Listen holds the addresses to stand in for from the start.
	Listen []netip.AddrPort
	// Reserve holds the ports on which gVisor's guest may later have to stand in for a name.
	Reserve []uint16 `json:",omitempty"`
	// Processes is a resource limit of each command; zero for none.
	Processes uint64
	Machine   *Machine `json:",omitempty"`
}

// Answer is the supervisor's reply to a query.
type Answer struct {
	Reply []byte
	// Listen holds the addresses to stand in for before the asker hears the reply.
	Listen []netip.AddrPort
}
