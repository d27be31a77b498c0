// Package pid1 is the code that runs inside a sandbox: it locks down, spawns and reaps.
//
// The supervisor starts its own executable again, under one of the names below.
// This package's initialiser then takes over: it takes that name's set-up steps,
// which end with no privilege left, and serves requests until its socket closes.
// The program's main function never runs there.
package pid1

// Each name is an argv[0], and has its entry point in a file of its own.
const (
	// Name is PID 1 of fresh namespaces: namespaces_linux.go.
	Name = "mitten-init"
	// LandlockName does the same work among the host's processes, as a subreaper: landlock_linux.go.
	LandlockName = "mitten-init-landlock"
	// StageName builds a root and starts an OCI runtime beside it: stage_linux.go.
	StageName = "mitten-stage"
	// GuestName is PID 1 on that runtime's kernel: guest_linux.go.
	GuestName = "mitten-guest"
	// MachineName is a virtual machine's init, by its path in the initramfs: machine_linux.go.
	MachineName = "/mitten-machine"
	// MachineGuestName is the sandbox's PID 1 in that machine: machine_guest_linux.go.
	MachineGuestName = "mitten-machine-guest"
)
