package policy

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"time"
)

// New returns the policy that allows nothing.
func New() Policy { return Policy{} }

// ForTools returns the default policy for work in dir: dir is writable, the
// system and its toolchains are readable, /tmp is private, and there is no
// network. Commands get two minutes, half of the machine's memory and 4096 tasks.
func ForTools(dir string) Policy {
	// Abs fails only when the current folder is gone. Validate then reports
	// that the workspace is not absolute.
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	return Policy{
		Workspace:      dir,
		WritePaths:     []Path{{Path: dir}},
		Timeout:        2 * time.Minute,
		MaxTimeout:     30 * time.Minute,
		Spawn:          true,
		EnvPassthrough: []string{"PATH", "HOME", "USER", "SHELL", "TERM", "LANG", "LANGUAGE", "LC_*", "TZ"},
		Flags:          Flags{AllowSystemRead: true, AllowTmp: true},
		Limits:         Limits{Memory: machineMemory() / 2 / MiB * MiB, Processes: 4096, Output: 64 * KiB},
	}
}

// AllowRead lets commands read paths and all beneath them.
func (p Policy) AllowRead(paths ...string) Policy {
	p = p.Clone()
	p.ReadPaths = appendPaths(p.ReadPaths, paths)
	return p
}

// AllowWrite lets commands read and change paths and all beneath them.
func (p Policy) AllowWrite(paths ...string) Policy {
	p = p.Clone()
	p.WritePaths = appendPaths(p.WritePaths, paths)
	return p
}

// AllowExec adds to [Policy.ExecPaths]. Once that list has an entry, no
// program outside it starts.
func (p Policy) AllowExec(paths ...string) Policy {
	p = p.Clone()
	p.ExecPaths = appendPaths(p.ExecPaths, paths)
	return p
}

// Hide makes paths unreadable, even inside a granted folder.
func (p Policy) Hide(paths ...string) Policy {
	p = p.Clone()
	p.HiddenPaths = appendPaths(p.HiddenPaths, paths)
	return p
}

// WithNetwork replaces the network rules.
func (p Policy) WithNetwork(n Network) Policy {
	p.Network = n
	return p.Clone()
}

// DenyNetwork leaves only the sandbox's own loopback.
func (p Policy) DenyNetwork() Policy { return p.WithNetwork(Network{}) }

// AllowLocalhost adds every port of the host's loopback.
func (p Policy) AllowLocalhost() Policy {
	p = p.Clone()
	p.Network.Allow = appendNew(p.Network.Allow, Destination{Host: "localhost", Port: AnyPort})
	return p
}

// AllowFullNetwork adds every public address.
func (p Policy) AllowFullNetwork() Policy {
	p.Network.Full = true
	return p.Clone()
}

// WithTimeout sets a command's default wall time, and raises MaxTimeout to it
// where that is lower. Zero means no limit.
func (p Policy) WithTimeout(d time.Duration) Policy {
	p.Timeout = d
	if p.MaxTimeout > 0 {
		p.MaxTimeout = max(p.MaxTimeout, d)
	}
	return p.Clone()
}

// AllowSpawn says whether a command may start other processes.
func (p Policy) AllowSpawn(allow bool) Policy {
	p.Spawn = allow
	return p.Clone()
}

// PassEnv lets commands see more of the host's variables.
func (p Policy) PassEnv(names ...string) Policy {
	p = p.Clone()
	p.EnvPassthrough = appendNew(p.EnvPassthrough, names...)
	return p
}

// WithLimits sets the limits that are not zero in l, so that naming one does
// not lift the others. To lift a limit, set its field in [Policy.Limits] to zero.
func (p Policy) WithLimits(l Limits) Policy {
	old := p.Limits
	p.Limits = Limits{
		Memory:    cmp.Or(l.Memory, old.Memory),
		Processes: cmp.Or(l.Processes, old.Processes),
		CPUs:      cmp.Or(l.CPUs, old.CPUs),
		CPUTime:   cmp.Or(l.CPUTime, old.CPUTime),
		OpenFiles: cmp.Or(l.OpenFiles, old.OpenFiles),
		FileSize:  cmp.Or(l.FileSize, old.FileSize),
		Tmp:       cmp.Or(l.Tmp, old.Tmp),
		Output:    cmp.Or(l.Output, old.Output),
	}
	return p.Clone()
}

// Clone returns a copy that shares no slice or map with p.
func (p Policy) Clone() Policy {
	p.ReadPaths = slices.Clone(p.ReadPaths)
	p.WritePaths = slices.Clone(p.WritePaths)
	p.ExecPaths = slices.Clone(p.ExecPaths)
	p.HiddenPaths = slices.Clone(p.HiddenPaths)
	p.Network.Allow = slices.Clone(p.Network.Allow)
	p.Hosts = maps.Clone(p.Hosts)
	p.EnvPassthrough = slices.Clone(p.EnvPassthrough)
	return p
}

func appendPaths(list []Path, paths []string) []Path {
	for _, path := range paths {
		list = appendNew(list, Path{Path: path})
	}
	return list
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
