package wire

// Requests to a virtual machine's init. They come in this order, and before OpSetup.
const (
	OpHello Op = "hello" // say that the kernel has booted
	OpMount Op = "mount" // set the clock, and mount the shares
)

// Mounting comes with OpMount.
type Mounting struct {
	// Now is in Unix nanoseconds.
	Now int64
	// Remember is about how many files the guest may keep in its caches.
	Remember int
}

// The tags of a machine's two shares. Both hold all of the sandbox's files, and its init mounts each at /TAG.
const (
	// CachedShare is read-only, and the guest keeps what it has seen there.
	CachedShare = "cached"
	// LiveShare is asked anew each time.
	LiveShare = "live"
)

// MachinePort is the name of the virtio-serial port that carries the messages.
const MachinePort = "mitten"

// Helper makes a command one of the programs behind a virtual machine. Its changes to files have the mark 0.
type Helper struct {
	// FDs counts the descriptors after those of the streams. It gets them from 3 on.
	FDs int `json:"fds"`
	// Rules are a further Landlock layer, which also keeps helpers from tracing each other.
	Rules []Rule `json:"rules"`
	// ServesFiles lets it keep the capabilities of an image's root.
	ServesFiles bool `json:"serves_files,omitempty"`
}

// Machine is the part of a Guest that only a virtual machine needs.
type Machine struct {
	// Root is the tag of the share that becomes the root. The Setup's Mounts go on top.
	Root string
	// UID and GID are the commands', as the stage numbers them.
	UID, GID int
	// Enter lists the folders that are mounts on the host.
	Enter []string
}

// MachineIDs counts the users and groups that a guest's commands can name. The guest's kernel numbers
// each one higher, so that none is its root.
const MachineIDs = 1<<32 - 3
