//go:build amd64 || arm64

package box

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/policy"
)

// landlockGaps lists what the Landlock kind cannot promise on this kernel.
func landlockGaps(o Options) []Check {
	abi, err := usableABI(o)
	if err != nil {
		return []Check{failedCheck(err)}
	}
	var gaps []Check
	for _, gap := range []struct {
		name, detail string
		applies      bool
	}{
		{"git and client configs", "in a writable workspace, git's hooks and config and MCP clients' configs can be changed, and they run outside the sandbox", true},
		{".env files", "they are not hidden, from commands or from file tools", true},
		{"hidden paths", "refused inside a writable path; elsewhere the names in one can be listed, and a new file beside one cannot be read", true},
		{"network", "no command can listen on a port, not even on the loopback; and names resolve with glibc's and Go's resolvers, and not with musl's or c-ares", true},
		{"mounts", "there are none: the temporary folder is $TMPDIR and has no size limit, and exec_paths and mount points are refused", true},
		{"host's files", "a command can tell whether any path exists, and see its size, times, link target, extended attributes and changes", true},
		{"host's processes", "their command lines and the rest of /proc can be read, though not their memory, variables or descriptors", true},
		{"namespaces", "there are none: System V IPC and message queues are refused, and a command can take an abstract socket name", true},
		{"session's end", "processes survive if Mitten and the sandbox's first process are both killed with SIGKILL", true},
		{"Unix sockets", "only stream sockets with a path can be connected to, and pairs", true},
		{"datagram pairs", "this kernel cannot keep them from the host's sockets, so they are refused", !pid1.ConfinesSockets(abi)},
		{"signals", "this kernel cannot scope them: SIGURG reaches your other processes, and so may a signal that races with the reuse of a PID", !pid1.ConfinesSignals(abi)},
		{"interrupted calls", "chmod, unlink and socket can fail with EINTR in a program whose signal handlers lack SA_RESTART", true},
		{"a server's users", "each can read the others' command lines, and watch the names in their folders", true},
		{"root", "commands run as root without capabilities, so outside /etc they can read root's own files in whatever is readable", os.Geteuid() == 0},
	} {
		if gap.applies {
			gaps = append(gaps, Check{Name: gap.name, Status: "weaker", Detail: gap.detail})
		}
	}
	return gaps
}

// LandlockFindings tries a sandbox under p, and lists all that is weaker or has failed.
func LandlockFindings(ctx context.Context, p policy.Policy, o Options) []Check {
	if plan.FitsLandlock(p) != nil { // which its caller reports
		return landlockGaps(o)
	}
	return slices.DeleteFunc(Probe(ctx, p, o), func(c Check) bool { return c.Status == "ok" })
}

// FitsLandlock refuses the settings that the Landlock kind cannot enforce on any host.
func FitsLandlock(p policy.Policy) (reason, fix string) {
	if unfit := plan.FitsLandlock(p); unfit != nil {
		return unfit.Reason, unfit.Fix
	}
	return "", ""
}

func (b *Box) landlockChecks(ctx context.Context, p policy.Policy, o Options) []Check {
	return append([]Check{
		{Name: "isolation", Status: "ok", Detail: "landlock: no namespaces, and so the weaker lines below"},
		{Name: "privileges", Status: "ok", Detail: "no capabilities, and no new privileges"},
		{Name: "landlock", Status: "ok", Detail: fmt.Sprintf("ABI %d", b.landlocked.abi)},
		{Name: "seccomp", Status: "ok", Detail: "an allowlist of system calls; signals and changes to files' attributes are checked one by one"},
		b.checkCommand(ctx),
		b.limitCheck("memory", b.group.Memory, p.Limits.Memory > 0, "a watchdog, which a burst can overshoot"),
		b.limitCheck("processes", b.group.Processes, p.Limits.Processes > 0, "a watchdog, which a burst of forks can overshoot"),
		b.limitCheck("cpus", b.group.CPUs, true, "a watchdog that pauses processes"),
		{Name: "other limits", Status: "ok", Detail: "wall and CPU time by a watchdog; open files and file size by rlimits"},
	}, landlockGaps(o)...)
}
