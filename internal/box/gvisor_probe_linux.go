//go:build amd64 || arm64

package box

import (
	"context"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/policy"
)

// checks is the report on a sandbox under gVisor.
func (g *guest) checks(ctx context.Context, p policy.Policy) []Check {
	watched := func(name, cgroup string, set bool) Check {
		check := g.limitCheck(name, cgroup, set, "a watchdog that relies on the sandbox's PID 1")
		if set && cgroup != "" {
			check.Status, check.Detail = "weaker", "a watchdog that relies on the sandbox's PID 1; far beyond the limit, a "+check.Detail+" ends the whole sandbox"
		}
		return check
	}
	checks := []Check{
		{Name: "gvisor", Status: "ok", Detail: printable(g.runtime.Version(ctx), 100) + " at " + g.runtime.Path},
		{Name: "namespaces", Status: "ok", Detail: "the runtime has its own, with only the sandbox's files and no network"},
		{Name: "privileges", Status: "ok", Detail: "no capabilities, and no new privileges"},
		{Name: "seccomp", Status: "ok", Detail: "an allowlist of system calls, inside gVisor"},
		g.checkCommand(ctx),
		watched("memory", g.backstops[0], p.Limits.Memory > 0),
		watched("processes", g.backstops[1], p.Limits.Processes > 0),
		g.limitCheck("cpus", g.group.CPUs, true, "a watchdog that pauses processes"),
		{Name: "other limits", Status: "ok", Detail: "wall and CPU time by a watchdog; open files and file size by rlimits; /tmp by its tmpfs"},
	}
	if g.lacksStatFlag(ctx) {
		checks = append(checks, Check{
			Name: "runtime", Status: "weaker", Detail: "this runsc refuses a flag that the system's ls and stat pass, so they fail with \"Invalid argument\"",
			Fix: "install a newer runsc, and name it under gvisor.path",
		})
	}
	gaps := gvisor.Limits
	if p.Network.Full {
		gaps = append([]gvisor.Gap{gvisor.FullNetwork}, gaps...)
	}
	for _, gap := range gaps {
		checks = append(checks, Check{Name: gap.Name, Status: "weaker", Detail: gap.Detail, Fix: gap.Fix})
	}
	return checks
}

// lacksStatFlag finds a runsc from before AT_NO_AUTOMOUNT beside a coreutils that passes it.
func (g *guest) lacksStatFlag(ctx context.Context) bool {
	var stderr strings.Builder
	process, err := g.Spawn(ctx, Command{Args: []string{"ls", "-d", "/"}, Env: []string{"LC_ALL=C"}, Stderr: &stderr, Timeout: time.Minute})
	if err == nil {
		_, err = process.Wait()
	}
	return err == nil && strings.Contains(stderr.String(), "Invalid argument")
}
