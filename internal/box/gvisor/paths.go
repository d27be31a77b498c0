package gvisor

import "github.com/mitten/mitten/internal/pid1"

// Places in the stage.
const (
	// Root holds the sandbox's files.
	Root = "/rootfs"

	bundleDir = "/bundle"
	runtimeAt = "/runtime/runsc"
	scratch   = "/tmp"
)

// Places in the sandbox.
const (
	initDir = "/.mitten/init"
	// Init is the folder that holds PID 1's program, until a guard hides it.
	Init = initDir + "/bin"
	// InitProgram is that program.
	InitProgram = Init + "/" + pid1.GuestName
)
