//go:build amd64 || arm64

package landlock

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/policy"
)

// Check is a Backend's method.
func (Backend) Check(p policy.Policy) []backend.Check {
	if err := plan.FitsLandlock(p); err != nil {
		return []backend.Check{backend.Refused("policy", err)}
	}
	return nil
}

// Probe is a Backend's method.
func (b Backend) Probe() (gaps []backend.Check) {
	abi, err := b.usableABI()
	if err != nil {
		return []backend.Check{backend.Failed("sandbox", err)}
	}
	for _, gap := range []struct {
		name, detail string
		applies      bool
	}{
		{".env files", "they are not hidden in the workspace, from commands or from file tools; in a repository around it, those that were there at the start are", true},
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
		{"interrupted calls", "socket, kill and changes to a file's owner or times can fail with EINTR in a program whose signal handlers lack SA_RESTART", true},
		{"a server's users", "each can read the others' command lines, and watch the names in their folders", true},
		{"root", "commands run as root without capabilities, so outside /etc they can read root's own files in whatever is readable", os.Geteuid() == 0},
	} {
		if gap.applies {
			gaps = append(gaps, backend.Weaker(gap.name, gap.detail, ""))
		}
	}
	return gaps
}

func (i *instance) Report(context.Context, func(...string) (string, error)) []backend.Check {
	return slices.Concat([]backend.Check{
		backend.OK("isolation", "landlock: no namespaces, and so the weaker lines below"),
		backend.OK("privileges", "no capabilities, and no new privileges"),
		backend.OK("landlock", fmt.Sprintf("ABI %d", i.abi)),
		backend.OK("seccomp", "an allowlist of system calls; signals and changes to files' attributes are checked one by one"),
	}, i.LimitChecks(i.limits, "a watchdog, which a burst of forks can overshoot"), []backend.Check{
		backend.OK("other limits", "wall and CPU time by a watchdog; open files and file size by rlimits"),
	})
}
