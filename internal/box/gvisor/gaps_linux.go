//go:build amd64 || arm64

package gvisor

import (
	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/stream"
	"github.com/mitten/mitten/policy"
)

var kind = stream.Kind{Name: "gVisor", Where: "under gVisor", Own: []string{"/sys", "/dev"}}

// refusals lists what a policy asks for that cannot be had under gVisor.
func refusals(p policy.Policy) []backend.Check {
	gaps := kind.Refusals(p)
	for _, entry := range p.WritePaths {
		if entry.NonRecursive {
			gaps = append(gaps, kind.Refuse("write_paths", "recursive: false on the write path "+entry.Path+", which needs Landlock", "grant the whole folder or single files"))
		}
	}
	return gaps
}

var fullNetwork = kind.FullNetwork()

// watched is how limits are enforced.
var watched = backend.Weaker("limits", "memory and processes are held by a watchdog, which a burst can overshoot", "")

// differences are the other ways in which every sandbox under gVisor is weaker or narrower.
var differences = stream.Differences(
	backend.Weaker("servers", "a server on 0.0.0.0 needs SO_REUSEADDR for an allowed host's port, and answers for that host's unlisted ports", "bind servers inside to 127.0.0.1"),
	backend.Weaker("memfd", "memory does not count a memfd, which only the cgroup around the whole runtime bounds", ""),
	backend.Weaker("takeover", "no Landlock binds a runtime that has been taken over", ""),
	backend.Weaker("modes", "chmod and touch on a read-only file may report success, although they change nothing", ""),
	backend.Weaker("user", "commands see themselves as user 0, with no capabilities", ""),
)
