//go:build amd64 || arm64

package gvisor

import (
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/stream"
	"github.com/mitten/mitten/policy"
)

// refusals lists what a policy asks for that cannot be had under gVisor.
func refusals(p policy.Policy) (gaps []backend.Check) {
	add := func(name, detail, fix string) {
		gaps = append(gaps, backend.Check{Name: name, Status: "refused", Detail: "gVisor cannot enforce " + detail, Fix: fix + ", or use isolation: namespaces"})
	}
	if len(p.ExecPaths) > 0 {
		add("exec_paths", "exec_paths, which needs Landlock", "remove exec_paths")
	}
	for _, entry := range p.WritePaths {
		if entry.NonRecursive {
			add("write_paths", "recursive: false on the write path "+entry.Path+", which needs Landlock", "grant the whole folder or single files")
		}
	}
	if p.Flags.AllowDevices {
		add("allow_devices", "allow_devices: it shows only devices of its own", "turn allow_devices off")
	}
	for _, entry := range slices.Concat(p.ReadPaths, p.WritePaths) {
		for _, file := range []string{entry.Path, entry.At} {
			if file = path.Clean(file) + "/"; strings.HasPrefix(file, "/sys/") || strings.HasPrefix(file, "/dev/") && !strings.HasPrefix(file, "/dev/shm/") {
				add("devices", "a grant of "+path.Clean(file)+": it shows a /dev and a /sys of its own", "remove the grant")
			}
		}
	}
	stream.Unreachable(p.Network, func(detail, fix string) { add("network", detail, fix) })
	return gaps
}

// fullNetwork is what network: full comes to.
var fullNetwork = backend.Weaker("network", "under gVisor, network: full reaches names on ports 80 and 443 only", "list other ports and addresses beside it, under policy.network")

// watched is how limits are enforced.
var watched = backend.Weaker("limits", "memory and processes are held by a watchdog, which a burst can overshoot", "")

// differences are the other ways in which every sandbox under gVisor is weaker or narrower.
var differences = []backend.Check{
	backend.Weaker("refusals", "a refused name is reported to every command that runs, and a connection to an unlisted port or address, or a refused system call, fails unreported", ""),
	backend.Weaker("connect", "a connection to an allowed host opens at once, and is reset if the real one fails", ""),
	backend.Weaker("ports", "a listed localhost port cannot be served inside, and an allowed host's port takes SO_REUSEADDR to bind on 0.0.0.0", "let servers inside use other ports"),
	backend.Weaker("sockets", "the host's Unix sockets and FIFOs are out of reach, even in a granted folder", ""),
	backend.Weaker("CPU time", "cpu_time goes by gVisor's own count, which includes time spent waiting for a CPU", ""),
	backend.Weaker("memfd", "memory does not count a memfd, which only the cgroup around the whole runtime bounds", ""),
	backend.Weaker("history", "the broker sees the runtime's changes to files, not each command's: they count for the newest call, "+
		"a yes to a write holds only while nothing else runs, and no Landlock binds a runtime that has been taken over", ""),
	backend.Weaker("devices", "/dev, /proc and /sys are gVisor's own", ""),
	backend.Weaker("modes", "chmod and touch on a read-only file may report success, although they change nothing", ""),
	backend.Weaker("user", "commands see themselves as user 0, with no capabilities", ""),
}
