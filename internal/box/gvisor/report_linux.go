//go:build amd64 || arm64

package gvisor

import (
	"context"
	"errors"
	"strings"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/policy"
)

// Check is a Backend's method.
func (b Backend) Check(p policy.Policy) []backend.Check {
	checks := refusals(p)
	if b.Runtime.program() == "" {
		checks = append(checks, backend.Failed("gvisor", hint.With(errors.New("runsc is not installed"), "install it, or name it under gvisor.path")))
	}
	return append(checks, kind.Weaker(p, append([]backend.Check{watched}, differences...))...)
}

// Probe is a Backend's method.
func (Backend) Probe() []backend.Check { return differences }

func (i *instance) Report(ctx context.Context, run func(...string) (string, error)) []backend.Check {
	const watchdog = "a watchdog that relies on the sandbox's PID 1"
	watched := func(name, cgroup string, set bool) backend.Check {
		check := i.LimitCheck(name, cgroup, set, watchdog)
		if set && cgroup != "" {
			return backend.Weaker(name, watchdog+"; far beyond the limit, a "+check.Detail+" ends the whole sandbox", "")
		}
		return check
	}
	checks := []backend.Check{
		backend.OK("gvisor", display.Printable(i.runtime.version(ctx), 100)+" at "+i.runtime.path),
		backend.OK("namespaces", "the runtime has its own, with only the sandbox's files and no network"),
		backend.OK("privileges", "no capabilities, and no new privileges"),
		backend.OK("seccomp", "an allowlist of system calls, inside gVisor"),
		watched("memory", i.backstops[0], i.policy.Limits.Memory > 0),
		watched("processes", i.backstops[1], i.policy.Limits.Processes > 0),
		i.LimitCheck("cpus", i.Group.CPUs, true, "a watchdog that pauses processes"),
		backend.OK("other limits", "wall and CPU time by a watchdog; open files and file size by rlimits; /tmp by its tmpfs"),
	}
	// This finds a runsc from before AT_NO_AUTOMOUNT beside a coreutils that passes it.
	if stderr, _ := run("ls", "-d", "/"); strings.Contains(stderr, "Invalid argument") {
		checks = append(checks, backend.Weaker("runtime", "this runsc refuses a flag that the system's ls and stat pass, so they fail with \"Invalid argument\"",
			"install a newer runsc, and name it under gvisor.path"))
	}
	if !i.runtime.opensEach {
		checks = append(checks, backend.Weaker("history", "this runsc shares a file's descriptors, so history misses writes to a file that some process has kept open since it was last written",
			"install a newer runsc, and name it under gvisor.path"))
	}
	if _, err := pid1.LandlockABI(); err != nil {
		checks = append(checks, backend.Weaker("undo", "with no Landlock on this host, an undo is confined only by how it follows paths", pid1.LandlockFix))
	}
	if i.policy.Network.Full {
		checks = append(checks, fullNetwork)
	}
	return append(checks, i.RootChecks()...)
}
