package wire

// Landlock is the set-up of a sandbox that has no namespaces. Its paths are the
// host's, and its first descriptor is the commands' ruleset.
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
