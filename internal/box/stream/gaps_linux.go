//go:build amd64 || arm64

package stream

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// A Kind words what the kinds with a guest have in common: all that they refuse, and all that is weaker.
type Kind struct {
	// Name begins a sentence, and Where says that one is about this kind.
	Name, Where string
	// Own lists the folders for which its kernel has a file system of its own.
	Own []string
}

// Owns reports whether a path lies in one of those. /dev/shm is the host's.
func (k Kind) Owns(file string) bool {
	return hostfs.WithinAny(file, k.Own) && !hostfs.Within(file, "/dev/shm")
}

// Refuse words one refusal.
func (k Kind) Refuse(name, detail, fix string) backend.Check {
	return backend.Check{Name: name, Status: "refused", Detail: k.Name + " cannot enforce " + detail, Fix: fix + ", or use isolation: namespaces"}
}

// Refusals lists what a policy asks for that no guest can have.
func (k Kind) Refusals(p policy.Policy) (gaps []backend.Check) {
	add := func(name, detail, fix string) { gaps = append(gaps, k.Refuse(name, detail, fix)) }
	if len(p.ExecPaths) > 0 {
		add("exec_paths", "exec_paths: the host does not see what a guest runs", "remove exec_paths")
	}
	if p.Flags.AllowDevices {
		add("allow_devices", "allow_devices: it shows only devices of its own", "turn allow_devices off")
	}
	for _, entry := range slices.Concat(p.ReadPaths, p.WritePaths) {
		for _, file := range []string{entry.Path, entry.At} {
			if file = path.Clean(file); k.Owns(file) {
				add("devices", "a grant of "+file+": it shows a /dev and a /sys of its own", "remove the grant")
			}
		}
	}
	for _, d := range p.Network.Allow {
		if _, err := netip.ParsePrefix(d.Host); err == nil {
			add("network", fmt.Sprintf("the address range %v: it listens for each address and port", d), "list the addresses")
		} else if d.Port == policy.AnyPort {
			add("network", fmt.Sprintf("any port in %v: it listens for each address and port", d), "name the ports, as in "+policy.Destination{Host: d.Host, Port: 8080}.String())
		}
	}
	return gaps
}

// FullNetwork is what network: full comes to.
func (k Kind) FullNetwork() backend.Check {
	return backend.Weaker("network", k.Where+", network: full reaches names on ports 80 and 443 only", "list other ports and addresses beside it, under policy.network")
}

// Differences returns the ways in which every guest is weaker or narrower than the default kind, and then a kind's own.
func Differences(own ...backend.Check) []backend.Check {
	return append([]backend.Check{
		backend.Weaker("refusals", "a refused name is reported to every command that runs, and a connection to an unlisted port or address, or a refused system call, fails unreported", ""),
		backend.Weaker("connect", "a connection to an allowed host opens at once, and is reset if the real one fails", ""),
		backend.Weaker("ports", "a listed localhost port cannot be served inside", "let servers inside use other ports"),
		backend.Weaker("sockets", "the host's Unix sockets and FIFOs are out of reach, even in a granted folder", ""),
		backend.Weaker("CPU time", "cpu_time goes by the guest's own count, which includes time spent waiting for a CPU", ""),
		backend.Weaker("history", "the broker sees a file server's changes, not each command's: they count for the newest call, and a yes to a write holds only while nothing else runs", ""),
		backend.Weaker("devices", "/dev, /proc and /sys are the guest's own", ""),
	}, own...)
}

// Weaker words differences for the check of a policy.
func (k Kind) Weaker(p policy.Policy, differences []backend.Check) (checks []backend.Check) {
	if p.Network.Full {
		checks = append(checks, k.FullNetwork())
	}
	for _, gap := range differences {
		checks = append(checks, backend.Weaker(gap.Name, k.Where+", "+gap.Detail, cmp.Or(gap.Fix, "use isolation: namespaces if that matters more than a second kernel")))
	}
	return checks
}
