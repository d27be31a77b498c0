package review

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// enoughFiles is the fewest descriptors under which common runtimes and
// linkers do their work.
const enoughFiles = 64

func (r *reviewer) checkPolicy(setting string, p policy.Policy) {
	r.checkLimits(setting, p)
	r.checkNetwork(p.Network, setting+".network")
	r.checkPaths(setting, p)
	r.checkEnvironment(setting, p)

	var programs []string
	for _, path := range p.ExecPaths {
		if isInterpreter(filepath.Base(path.Path)) || slices.Contains([]string{"/", "/bin", "/usr", "/usr/bin"}, hostfs.Anchor(p.Workspace, path.Path)) {
			programs = append(programs, path.Path)
		}
	}
	if len(programs) > 0 {
		r.add("allowlist-has-interpreter", Warning, setting+".exec_paths",
			"the list is advisory, since an interpreter runs any script, and it has one in "+some(programs),
			"list only the programs that the agent needs, and rely on the paths and the network of the policy")
	}
}

func (r *reviewer) checkLimits(setting string, p policy.Policy) {
	if cpu := p.Limits.CPUTime; p.Timeout > 0 && cpu >= p.Timeout {
		message := fmt.Sprintf("%s of CPU under a %s wall clock never stops a single-threaded program", duration(cpu), duration(p.Timeout))
		if p.MaxTimeout == 0 || p.MaxTimeout > cpu {
			message += ", unless its call asks for more time"
		}
		r.add("cpu-limit-never-binds", Warning, setting+".limits.cpu_time", message,
			fmt.Sprintf("set cpu_time below %s, or raise %s.timeout", duration(p.Timeout), setting))
	}
	if n := p.Limits.OpenFiles; n > 0 && n < enoughFiles {
		r.add("few-descriptors", Warning, setting+".limits.open_files",
			fmt.Sprintf("%d open files leave %d after the standard streams, which breaks honest programs; and a descriptor cap is no network control, since one socket is enough", n, max(n-3, 0)),
			fmt.Sprintf("raise open_files to 1024, and limit connections under %s.network", setting))
	}
	if p.Timeout == 0 {
		r.add("no-limit", Warning, setting+".timeout", "a call that hangs never ends", "set "+setting+".timeout, such as 2m")
	}
	if p.Limits.Memory == 0 {
		r.add("no-limit", Warning, setting+".limits.memory", "one command can take all of the machine's memory", "set "+setting+".limits.memory, such as 2GiB")
	}
}

func (r *reviewer) checkNetwork(n policy.Network, setting string) {
	const id = "unrestricted-network"
	fix := "list the hosts that the agent needs under " + setting
	if n.Full {
		r.add(id, Error, setting, "full lets the agent send what it reads to any public address, and fetch any code", fix)
	}
	for _, d := range n.Allow {
		prefix, err := netip.ParsePrefix(d.Host)
		switch {
		case isVast(d):
			r.add(id, Error, d.String(), "this entry of "+setting+" covers hosts that anybody can own", fix)
		case d.Port == policy.AnyPort && (d.Host == "localhost" || strings.HasPrefix(d.Host, "127.") || d.Host == "::1"):
			r.add(id, Warning, d.String(), "every service on the host's loopback is in reach, and many trust whoever connects",
				"name each port under "+setting+", as in localhost:5432")
		case err == nil && prefix.Addr().BitLen()-prefix.Bits() >= 16:
			r.add(id, Warning, d.String(), "this entry of "+setting+" opens a whole network", fix)
		}
	}
}

// isVast reports whether d is a top-level domain, or a large part of the internet.
func isVast(d policy.Destination) bool {
	if prefix, err := netip.ParsePrefix(d.Host); err == nil {
		return prefix.Bits() <= 8 && (prefix.Bits() < 7 || !prefix.Addr().IsPrivate() && !prefix.Addr().IsLoopback())
	}
	domain, wild := strings.CutPrefix(d.Host, "*.")
	return wild && !strings.Contains(domain, ".") && !slices.Contains([]string{"internal", "local", "localhost", "test"}, domain)
}

func isUnrestricted(n policy.Network) bool { return n.Full || slices.ContainsFunc(n.Allow, isVast) }

var (
	// trustedPlaces hold code or settings that run outside any sandbox.
	trustedPlaces = strings.Fields(`/etc /bin /sbin /lib /boot /usr/bin /usr/sbin /usr/lib /usr/local/bin /usr/local/lib /var/spool /run
		~/.ssh ~/.bashrc ~/.bash_profile ~/.profile ~/.zshrc ~/.gitconfig ~/.config/git ~/.config/systemd ~/.config/autostart ~/.local/bin ~/bin`)
	credentialPlaces = strings.Fields(`~/.ssh ~/.aws ~/.azure ~/.gnupg ~/.kube ~/.docker ~/.netrc ~/.npmrc ~/.pypirc ~/.git-credentials
		~/.config/gcloud ~/.config/gh`)
)

func (r *reviewer) checkPaths(setting string, p policy.Policy) {
	for _, path := range p.WritePaths {
		name, real := place(p, path), r.resolve(hostfs.Anchor(p.Workspace, path.Path))
		fix := "grant only the folder that the agent writes to under " + setting + ".write_paths"
		if name == "workspace" {
			fix = "name a project's folder with --workspace"
		}
		trusted := r.covered(p, path, trustedPlaces)
		switch {
		case len(trusted) > 0:
			r.add("broad-write-path", Error, name, "the agent can change "+some(trusted)+", and so what runs outside the sandbox", fix)
		case name == "workspace":
		case hostfs.Within(real, r.resolve("/etc")):
			r.add("broad-write-path", Error, name, "the agent can change settings of the system", fix)
		case slices.Contains([]string{"/", "/home"}, filepath.Dir(real)) || !path.NonRecursive && r.resolve(p.Workspace) != real && hostfs.Within(r.resolve(p.Workspace), real):
			r.add("broad-write-path", Warning, name, "the agent can change a folder that other work shares", fix)
		case real == r.resolve(filepath.Join(p.Workspace, ".git")):
			r.add("broad-write-path", Warning, name, "the agent can change the repository's hooks and config, which your own git then runs",
				"remove it from "+setting+".write_paths; commits work without it")
		case isClientConfig(real):
			r.add("broad-write-path", Warning, name, "the agent can change a client's config unasked, and so what that client runs outside the sandbox",
				"remove it from "+setting+".write_paths; a file tool then asks for each change")
		}
	}
	report := func(subject string, path policy.Path) {
		if exposed := r.covered(p, path, credentialPlaces); len(exposed) > 0 {
			r.add("broad-read-path", Warning, subject, "the agent can read any credentials in "+some(exposed),
				"grant a narrower folder, or list those under "+setting+".hidden_paths")
		}
	}
	for _, path := range p.ReadPaths {
		report(place(p, path), path)
	}
	if p.Flags.AllowHome && r.Home != "" {
		report(setting+".flags.allow_home", policy.Path{Path: r.Home})
	}
}

// isClientConfig reports whether a grant opens one of the protected names, by naming it or its own folder.
func isClientConfig(grant string) bool {
	grant = strings.ToLower(grant) + "/"
	return slices.ContainsFunc(protect.Names(), func(name string) bool {
		folder, _, _ := strings.Cut(name, "/")
		return strings.HasSuffix(grant, "/"+folder+"/") || strings.Contains(grant, "/"+name+"/")
	})
}

// covered returns those of places that a grant reaches and p does not hide.
func (r *reviewer) covered(p policy.Policy, grant policy.Path, places []string) []string {
	dir := r.resolve(hostfs.Anchor(p.Workspace, grant.Path))
	return filter(places, func(place string) bool {
		if rest, ok := strings.CutPrefix(place, "~/"); ok {
			if r.Home == "" {
				return false
			}
			place = filepath.Join(r.Home, rest)
		}
		place = r.resolve(place)
		hidden := slices.ContainsFunc(p.HiddenPaths, func(h policy.Path) bool { return hostfs.Within(place, r.resolve(hostfs.Anchor(p.Workspace, h.Path))) })
		if grant.NonRecursive {
			return !hidden && (place == dir || filepath.Dir(place) == dir)
		}
		return !hidden && hostfs.Within(place, dir)
	})
}

func (r *reviewer) resolve(path string) string {
	if r.Resolve == nil {
		return path
	}
	return r.Resolve(path)
}
