// Package policy says what a sandbox may touch, as plain data.
//
// The zero Policy allows nothing. [ForTools] is the usual starting point:
//
//	p := policy.ForTools(dir).AllowRead("/data").WithTimeout(30 * time.Second)
//
// Builders return a changed copy and leave their receiver as it was. Grants
// add up, so a path that is both readable and writable is writable. A hidden
// path beats every grant.
package policy

import "time"

// Policy lists all that a sandbox may do.
type Policy struct {
	// Workspace is where commands start and where relative paths begin. It
	// grants nothing by itself. Its untracked .env files are hidden, and the
	// hooks and config of its git repository are read-only.
	Workspace string

	ReadPaths  []Path
	WritePaths []Path
	// ExecPaths, when not empty, holds the only programs that may start. An
	// interpreter among them still runs any script.
	ExecPaths []Path
	// HiddenPaths cannot be read or changed, even inside a granted path.
	HiddenPaths []Path

	Network Network
	// Hosts pins names to addresses, as curl --resolve does.
	Hosts map[string]string

	// Timeout is a command's default wall time, and MaxTimeout the most that
	// a tool call may ask for. Zero means no limit.
	Timeout    time.Duration
	MaxTimeout time.Duration

	// Spawn lets a command start other processes. Threads are always allowed.
	Spawn bool
	// EnvPassthrough names the host's variables that commands see. A name
	// ending in * stands for every variable with that prefix.
	EnvPassthrough []string

	Flags  Flags
	Limits Limits
}

// Path is a file or folder on the host.
type Path struct {
	Path string
	// NonRecursive covers the files directly in a folder, and no subfolder.
	NonRecursive bool
	// At is where a read or write path appears in the sandbox, when that is
	// not its own place.
	At string
}

// Flags switch on groups of paths that most programs expect.
type Flags struct {
	// AllowSystemRead shows the system, and the toolchains that PATH leads
	// to, read-only.
	AllowSystemRead bool
	// AllowTmp provides a private /tmp and /dev/shm.
	AllowTmp bool
	// AllowHome shows the real home folder, read-only, in place of a private one.
	AllowHome bool
	// AllowDevices shows the host's /dev and /sys in place of a minimal set.
	AllowDevices bool
}

// Limits bound what commands consume. Zero means no limit, unless a field says otherwise.
type Limits struct {
	// Memory, Processes (threads count too) and CPUs bind all commands of a
	// sandbox together.
	Memory    Size
	Processes int
	CPUs      float64
	// CPUTime binds one command and all that it starts.
	CPUTime time.Duration
	// OpenFiles and FileSize bind each process.
	OpenFiles int
	FileSize  Size
	// Tmp is the size of /tmp and /dev/shm together. They count as memory, so
	// it may be at most half of Memory; zero stands for two fifths of it.
	Tmp Size
	// Output is how much of each stream a tool's result holds.
	Output Size
}

// Size is a number of bytes.
type Size int64

// Common sizes.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

// Network lists where a sandbox may connect. The zero value allows nothing
// beyond the sandbox's own loopback.
type Network struct {
	// Full allows every public address.
	Full  bool
	Allow []Destination
}

// Destination is one entry of a network allowlist.
type Destination struct {
	// Host is a name, a wildcard such as *.example.com, an address, a range
	// in CIDR form, or localhost for the host's loopback.
	Host string
	// Port is a TCP port, WebPorts or AnyPort.
	Port int
	// UDP marks a wardstone rule for UDP alone. It loads, but no sandbox can carry it.
	UDP bool
}

// Values of [Destination.Port] that stand for several ports.
const (
	WebPorts = 0 // 80 and 443
	AnyPort  = -1
)
