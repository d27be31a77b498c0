package gvisor

import "github.com/mitten/mitten/internal/pid1"

// Places in the stage.
const (
	// stageRoot holds the sandbox's files.
	stageRoot = "/rootfs"

	bundleDir = "/bundle"
	runtimeAt = "/runtime/runsc"
)

// goferRoot is where the runtime's file server has the sandbox's files, in a mount namespace of its own.
const goferRoot = "/root"

// Places in the sandbox.
const (
	initDir = "/.mitten/init"
	// initBin is the folder that holds PID 1's program, until a guard hides it.
	initBin = initDir + "/bin"
	// initProgram is that program.
	initProgram = initBin + "/" + pid1.GuestName
)
