package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

// Bounds on the lists. Every path is a mount, and the whole policy travels to
// the sandbox in one message.
const (
	maxPaths   = 1024
	maxEntries = 4096
	maxPathLen = 4095
)

// Validate reports the first thing in p that makes no sense on any host. It
// reads no file: whether this host can enforce p is known when a sandbox starts.
func (p Policy) Validate() error {
	if p.Workspace != "" && (!filepath.IsAbs(p.Workspace) || checkPathText(p.Workspace) != nil) {
		return fmt.Errorf("workspace: %q must be an absolute path with no NUL byte", p.Workspace)
	}
	return cmp.Or(
		checkCount("read_paths, write_paths, exec_paths and hidden_paths", len(p.ReadPaths)+len(p.WritePaths)+len(p.ExecPaths)+len(p.HiddenPaths), maxPaths),
		checkCount("network", len(p.Network.Allow), maxEntries),
		checkCount("hosts", len(p.Hosts), maxEntries),
		checkCount("env_passthrough", len(p.EnvPassthrough), maxEntries),
		checkEach("read_paths", p.ReadPaths, Path.check),
		checkEach("write_paths", p.WritePaths, Path.check),
		checkEach("exec_paths", p.ExecPaths, Path.checkInPlace),
		checkEach("hidden_paths", p.HiddenPaths, Path.checkInPlace),
		checkEach("network", p.Network.Allow, Destination.check),
		checkEach("hosts", slices.Sorted(maps.Keys(p.Hosts)), func(name string) error { return checkPin(name, p.Hosts[name]) }),
		checkEach("env_passthrough", p.EnvPassthrough, checkEnvName),
		p.checkNumbers(),
	)
}

func checkCount(key string, n, most int) error {
	if n > most {
		return fmt.Errorf("%s: %d entries are more than the %d allowed; use fewer, broader ones", key, n, most)
	}
	return nil
}

func checkEach[T any](key string, list []T, check func(T) error) error {
	for _, item := range list {
		if err := check(item); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func checkPathText(path string) error {
	switch {
	case path == "":
		return errors.New(`a path is empty; write "." for the workspace`)
	case len(path) > maxPathLen:
		return fmt.Errorf("the path %.40q… is longer than %d bytes", path, maxPathLen)
	case strings.ContainsRune(path, 0):
		return fmt.Errorf("the path %q holds a NUL byte; remove it", path)
	}
	return nil
}

func (p Path) check() error {
	if err := checkPathText(p.Path); err != nil || p.At == "" {
		return err
	}
	if !filepath.IsAbs(p.At) || filepath.Clean(p.At) == "/" {
		return fmt.Errorf("at: %q must be an absolute path other than /, such as /mnt/data", p.At)
	}
	return checkPathText(p.At)
}

func (p Path) checkInPlace() error {
	if p.At != "" {
		return fmt.Errorf("%q cannot have an at; only read_paths and write_paths appear at another place", p.Path)
	}
	return p.check()
}

func (d Destination) check() error {
	if d.UDP {
		return fmt.Errorf("%q is for UDP alone, and sandboxes carry only TCP; remove the rule or make it one for TCP", d)
	}
	parsed, err := ParseDestination(d.String())
	if err == nil && parsed != d {
		return fmt.Errorf("write %q as Host %q and Port %d, as ParseDestination does", d, parsed.Host, parsed.Port)
	}
	return err
}

func checkPin(name, address string) error {
	normal, err := normalName(name)
	if err != nil {
		return fmt.Errorf("%q cannot be pinned, as it is not a host name: %w", name, err)
	}
	if normal != name {
		return fmt.Errorf("write %q as %q", name, normal)
	}
	if addr, err := netip.ParseAddr(address); err != nil || addr.Zone() != "" {
		return fmt.Errorf("%s is pinned to %q; give an IP address with no port, such as 192.0.2.1", name, address)
	}
	return nil
}

func checkEnvName(name string) error {
	if name, _, ok := strings.Cut(name, "="); ok {
		// What follows the sign may be a secret, so it stays out of the message.
		return fmt.Errorf("give the name %q alone; its value comes from Mitten's own environment", name)
	}
	stem := strings.TrimSuffix(name, "*")
	if stem == "" || '0' <= stem[0] && stem[0] <= '9' || strings.ContainsFunc(stem, func(r rune) bool { return !isWordRune(r) }) {
		return fmt.Errorf("%q is not a variable's name; use letters, digits and _, as in CI or NPM_*", name)
	}
	return nil
}

func (p Policy) checkNumbers() error {
	l := p.Limits
	for _, n := range []struct {
		key   string
		value float64
	}{
		{"timeout", float64(p.Timeout)},
		{"max_timeout", float64(p.MaxTimeout)},
		{"limits.memory", float64(l.Memory)},
		{"limits.processes", float64(l.Processes)},
		{"limits.cpus", l.CPUs},
		{"limits.cpu_time", float64(l.CPUTime)},
		{"limits.open_files", float64(l.OpenFiles)},
		{"limits.file_size", float64(l.FileSize)},
		{"limits.tmp", float64(l.Tmp)},
		{"limits.output", float64(l.Output)},
	} {
		if n.value < 0 || math.IsNaN(n.value) || math.IsInf(n.value, 0) {
			return fmt.Errorf("%s: must be finite and not negative; use 0 for no limit", n.key)
		}
	}
	switch {
	case p.MaxTimeout > 0 && p.Timeout > p.MaxTimeout:
		return fmt.Errorf("timeout: %s is above max_timeout, %s; raise max_timeout", formatDuration(p.Timeout), formatDuration(p.MaxTimeout))
	case l.Memory > 0 && l.Memory < MiB:
		return fmt.Errorf("limits.memory: no program starts in %s; give at least 1MiB, with its unit, as in 512MiB", l.Memory)
	case l.Memory > 0 && l.Tmp > l.Memory/2:
		return fmt.Errorf("limits.tmp: %s is above half of limits.memory, %s, and files in /tmp count as memory; lower tmp or raise memory", l.Tmp, l.Memory)
	}
	return nil
}
