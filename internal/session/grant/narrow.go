package grant

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/policy"
)

// ErrWider is wrapped by the error for a policy that asks for more than it may have.
var ErrWider = errors.New("a client may only narrow the server's policy")

// Narrow lays a client's policy block, as JSON, over base. Each key replaces
// base's value, except that hidden paths add up, and the workspace stays.
func Narrow(base policy.Policy, block []byte) (policy.Policy, error) {
	p := base.Clone()
	p.HiddenPaths = nil
	if err := p.UnmarshalJSON(block); err != nil {
		return p, err
	}
	p.HiddenPaths = slices.Concat(base.HiddenPaths, p.HiddenPaths)
	keepWorkspace(&p, base)
	// A bound that was lowered takes along those that must stay beneath it.
	if p.Timeout == base.Timeout && p.MaxTimeout > 0 {
		p.Timeout = min(p.Timeout, p.MaxTimeout)
	}
	if p.Limits.Tmp == base.Limits.Tmp && p.Limits.Memory > 0 {
		p.Limits.Tmp = min(p.Limits.Tmp, p.Limits.Memory/2)
	}
	if key := widened(p, base); key != "" {
		return p, fmt.Errorf("%s: %w", key, ErrWider)
	}
	return p, p.Validate()
}

// keepWorkspace grants the workspace as base does, unless p lists it. A client
// cannot know the path of one that is yet to be made, so "." stands for it.
func keepWorkspace(p *policy.Policy, base policy.Policy) {
	workspace := policy.Path{Path: base.Workspace}
	for _, list := range [][]policy.Path{p.ReadPaths, p.WritePaths} {
		if i := slices.Index(list, policy.Path{Path: "."}); i >= 0 && !slices.Contains(base.WritePaths, list[i]) {
			list[i] = workspace
		}
	}
	switch {
	case slices.Contains(p.WritePaths, workspace), slices.Contains(p.ReadPaths, workspace):
	case slices.Contains(base.WritePaths, workspace):
		p.WritePaths = append(p.WritePaths, workspace)
	case slices.Contains(base.ReadPaths, workspace):
		p.ReadPaths = append(p.ReadPaths, workspace)
	}
}

// widened returns a key under which p allows what base does not, or "".
func widened(p, base policy.Policy) string {
	l, most := p.Limits, base.Limits
	for _, check := range []struct {
		key string
		ok  bool
	}{
		{"workspace", p.Workspace == base.Workspace},
		// Whole entries only: a sandbox could have made a part of one a link to anywhere.
		{"read_paths", subset(p.ReadPaths, slices.Concat(base.ReadPaths, base.WritePaths))},
		{"write_paths", subset(p.WritePaths, base.WritePaths) && !exposesLinks(p, base)},
		// An entry shows its path too, and an empty list lets any program start.
		{"exec_paths", subset(p.ExecPaths, base.ExecPaths) && (len(p.ExecPaths) > 0 || len(base.ExecPaths) == 0)},
		{"network", (base.Network.Full || !p.Network.Full) && subset(p.Network.Allow, CommonNetwork(p.Network, base.Network).Allow)},
		{"hosts", maps.Equal(p.Hosts, base.Hosts)},
		{"timeout", atMost(p.Timeout, base.Timeout)},
		{"max_timeout", atMost(p.MaxTimeout, base.MaxTimeout)},
		{"allow_spawn", base.Spawn || !p.Spawn},
		{"env_passthrough", subset(p.EnvPassthrough, base.EnvPassthrough)},
		{"flags.allow_system_read", base.Flags.AllowSystemRead || !p.Flags.AllowSystemRead},
		{"flags.allow_tmp", base.Flags.AllowTmp || !p.Flags.AllowTmp},
		{"flags.allow_home", base.Flags.AllowHome || !p.Flags.AllowHome},
		{"flags.allow_devices", base.Flags.AllowDevices || !p.Flags.AllowDevices},
		{"limits.memory", atMost(l.Memory, most.Memory)},
		{"limits.processes", atMost(l.Processes, most.Processes)},
		{"limits.cpus", atMost(l.CPUs, most.CPUs)},
		{"limits.cpu_time", atMost(l.CPUTime, most.CPUTime)},
		{"limits.open_files", atMost(l.OpenFiles, most.OpenFiles)},
		{"limits.file_size", atMost(l.FileSize, most.FileSize)},
		{"limits.tmp", atMost(cmp.Or(l.Tmp, l.Memory/5*2), cmp.Or(most.Tmp, most.Memory/5*2))},
		{"limits.output", atMost(l.Output, most.Output)},
	} {
		if !check.ok {
			return check.key
		}
	}
	return ""
}

// exposesLinks reports whether p keeps a grant inside a write path that it
// drops. Its sandbox would believe a link that another had planted there.
func exposesLinks(p, base policy.Policy) bool {
	return slices.ContainsFunc(base.WritePaths, func(dropped policy.Path) bool {
		inside := func(kept policy.Path) bool {
			return strings.HasPrefix(filepath.Clean(kept.Path), strings.TrimSuffix(filepath.Clean(dropped.Path), "/")+"/")
		}
		return !slices.Contains(p.WritePaths, dropped) && slices.ContainsFunc(slices.Concat(p.ReadPaths, p.WritePaths, p.ExecPaths), inside)
	})
}

func subset[T comparable](part, whole []T) bool {
	return !slices.ContainsFunc(part, func(item T) bool { return !slices.Contains(whole, item) })
}

// atMost compares limits, for which zero means none.
func atMost[T ~int | ~int64 | ~float64](limit, most T) bool {
	return most == 0 || 0 < limit && limit <= most
}
