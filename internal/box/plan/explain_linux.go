package plan

import (
	"path"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
)

// Explain says why the policy keeps a sandbox from reading or writing a path,
// and names the setting that would allow it. kind is empty if it does not.
// It goes by the name alone, so it tells a sandbox nothing about the host.
func (p *Plan) Explain(guards []Guard, file string, write bool) (kind, hint string) {
	file = p.canonical(file)
	for _, g := range guards {
		if g.cover == "" && g.Text == "" && hostfs.Within(file, g.Path) {
			return "hidden", g.Hint
		}
	}
	g, ok := around(p.places, file)
	switch {
	case ok && g.origin == home && !write:
		return "read", "the sandbox has a home folder of its own; show the real file with --read, or under policy.read_paths"
	case ok && g.origin == private && g.Target == varTmp && !write:
		return "read", "the sandbox has a /var/tmp of its own; show the real file with --read, or under policy.read_paths"
	case ok && g.Writable, ok && !write && g.Kind != wire.Scaffold, hostfs.Within(file, "/proc"), hostfs.Within(file, "/.mitten"), ok && g.origin == builtIn && g.Devices:
		return "", ""
	case hostfs.Within(file, "/dev") && !hostfs.Within(file, "/dev/shm"):
		return verb(write), "allow the host's devices with policy.flags.allow_devices"
	case !p.policy.Flags.AllowTmp && (hostfs.Within(file, "/dev/shm") || path.Dir(file) == "/tmp" || path.Dir(file) == varTmp):
		return verb(write), "allow a private /tmp with policy.flags.allow_tmp"
	case write:
		return "write", "allow it with --write, or under policy.write_paths"
	default:
		return "read", "it is outside the sandbox; allow it with --read or --write, or under policy.read_paths or write_paths"
	}
}

func verb(write bool) string {
	if write {
		return "write"
	}
	return "read"
}

// MayStart reports whether the exec list lets a program start.
func (p *Plan) MayStart(file string) bool {
	return len(p.policy.ExecPaths) == 0 || hostfs.WithinAny(p.canonical(file), p.programs)
}

// canonical follows the links that the plan itself put in the sandbox.
func (p *Plan) canonical(file string) string {
	file = path.Clean(file)
	for _, l := range p.links {
		if hostfs.Within(file, l.at) {
			file = rebase(file, l.at, hostfs.Anchor(path.Dir(l.at), l.to))
		}
	}
	return file
}
