package plan

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// unfit refuses a policy that the Landlock kind cannot enforce.
func unfit(reason, fix string) error {
	return hint.With(errors.New("isolation: landlock "+reason), "%s, or use isolation: namespaces", fix)
}

// NewLandlock works out a sandbox that sees the host's own paths. private is
// an empty folder for what would be mounts, beside those of other sandboxes.
func NewLandlock(p policy.Policy, o Options, private string) (*Plan, error) {
	plan := &Plan{policy: p, Workspace: "/", private: private}
	plan.Setup.Landlock = &wire.Landlock{}
	// What a sandbox of this kind leaves in its home folder must not run in one of another.
	o.Name += "\x00landlock"
	o.OutputAt = "/.mitten/output" // until unmount puts it at its own place
	err := plan.run(o, plan.findRoots, plan.addGrants, plan.addRepository, plan.findSecrets, plan.addSystem, plan.addHome, plan.addNetwork,
		plan.unmount, plan.checkState, plan.addExcluded, plan.excludeSecrets, plan.checkOwner, plan.linkHome, plan.noticeSecrets, plan.trimPath, plan.addLandlockRules, plan.addRoots)
	return plan, err
}

// FitsLandlock refuses the settings that only namespaces can enforce, whatever the host's files.
func FitsLandlock(p policy.Policy) error {
	for _, entry := range slices.Concat(p.ReadPaths, p.WritePaths) {
		if entry.At != "" && path.Clean(entry.At) != path.Clean(entry.Path) {
			return unfit(fmt.Sprintf("has no mount points, so it cannot show %s at %s", entry.Path, entry.At), "grant the path at its own place")
		}
	}
	for _, entry := range p.WritePaths {
		if entry.NonRecursive {
			return unfit(fmt.Sprintf("cannot keep writes out of the subfolders of %s", entry.Path), "grant the whole folder or single files")
		}
	}
	switch {
	case len(p.ExecPaths) > 0:
		return unfit("cannot enforce exec_paths, since the dynamic loader would run any file that a command writes", "leave out exec_paths")
	case p.Limits.Tmp > 0:
		return unfit("cannot enforce limits.tmp, since its temporary folder is a real one", "leave out limits.tmp")
	case p.Flags.AllowDevices:
		return unfit("cannot grant /dev without your terminals and shared memory", "list single devices under write_paths in place of allow_devices")
	}
	return nil
}

// unmount puts each place at its own path on the host.
func (p *Plan) unmount(Options) error {
	own := strings.NewReplacer(spareHome, p.private+"/home", "/.mitten/", p.private+"/etc/")
	spare := false
	var places []place
	for _, g := range p.places {
		switch {
		case g.Kind == wire.File && hostfs.Within(g.Target, "/.mitten") && g.Target != resolverConfig:
			file := own.Replace(g.Target)
			if err := errors.Join(os.MkdirAll(path.Dir(file), 0o700), os.WriteFile(file, append([]byte(own.Replace(g.Source)), g.Data...), 0o600)); err != nil {
				return err
			}
			g.Source = file
		case g.Kind == wire.Scratch:
			g.Source = path.Join(p.private, g.Source)
			if err := os.Mkdir(g.Source, 0o700); err != nil {
				return err
			}
		case g.Kind == wire.Proc:
			g.Source = g.Target
		case g.Kind == wire.Devpts:
			g.Source, g.Devices = resolve("/dev/ptmx").real, true
		case g.Kind != wire.Bind:
			continue
		case g.Source == "/dev" || g.Source == "/dev/pts":
			return unfit("cannot grant "+g.Source+" without your terminals", "list single devices")
		case hostfs.Within(g.Source, "/dev/shm"):
			g.Devices = false
		}
		switch {
		case g.origin == home && g.Target == spareHome:
			spare = true
			p.setEnv("XDG_CACHE_HOME", g.Source+"/.cache")
		case g.origin == home:
			p.setEnv("HOME", g.Source)
		case g.origin == private && g.Target == "/tmp":
			p.setEnv("TMPDIR", g.Source)
		case g.origin == private:
			p.Setup.Landlock.Shm = g.Source
		}
		if g.origin == home && !spare {
			p.home = g.Source
		}
		g.Kind, g.Target = wire.Bind, g.Source
		places = append(places, g)
	}
	// Grants add up: what lies in a writable place is writable.
	p.places = slices.DeleteFunc(slices.Clone(places), func(g place) bool {
		return g.origin != home && g.origin != private && !g.Writable && slices.ContainsFunc(places, func(outer place) bool {
			return outer.Writable && hostfs.Within(g.Source, outer.Source)
		})
	})
	for i, entry := range p.Env {
		// The state folder may have such a name too, so only a path that starts so is ours.
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(value, "/.mitten/") || strings.Contains(value, "=/.mitten/") {
			p.Env[i] = name + "=" + own.Replace(value)
		}
	}
	// The host's resolv.conf stays, and its search list would turn one name into several.
	p.setEnv("LOCALDOMAIN", ".")
	p.Setup.Landlock.Ignore = own.Replace(gitIgnore)
	return nil
}

// writableAround returns the writable grant that holds a path, or a link on the way to it.
func (p *Plan) writableAround(r route) (string, bool) {
	for _, g := range p.places {
		if _, planted := r.planted([]string{g.Source}); g.Writable && g.origin >= granted && (planted || hostfs.Within(r.real, g.Source)) {
			return g.Source, true
		}
	}
	return "", false
}

// checkState refuses a sandbox that could change Mitten's state.
func (p *Plan) checkState(o Options) error {
	for _, g := range p.places {
		// A server keeps its users' workspaces there.
		served := o.Owner != "" && p.workspace != "" && hostfs.Within(g.Source, p.workspace)
		if g.Writable && g.origin >= granted && p.state != "" && hostfs.Within(g.Source, p.state) && !served {
			return unfit(fmt.Sprintf("cannot let %s be written, since it is part of Mitten's state", g.Source), "choose another folder with --state")
		}
	}
	return nil
}

// checkOwner refuses a workspace that root could write only by a capability, since commands have none.
func (p *Plan) checkOwner(Options) error {
	if _, writable := p.writableAround(route{real: p.workspace}); os.Geteuid() != 0 || p.workspace == "" || !writable {
		return nil
	}
	if stat, ok := statOf(p.workspace); ok && stat.Uid != 0 && stat.Mode&0o002 == 0 && (stat.Mode&0o020 == 0 || int(stat.Gid) != os.Getegid()) {
		return unfit(
			fmt.Sprintf("runs root's commands without capabilities, so they cannot write %s, which user %d owns", p.workspace, stat.Uid),
			fmt.Sprintf("run Mitten as that user (docker run --user %[1]d:%[2]d, or setpriv --reuid %[1]d --regid %[2]d --clear-groups)", stat.Uid, stat.Gid),
		)
	}
	return nil
}

// linkHome links what is shown from the real home folder into the private one,
// where toolchains look for it. Earlier commands may have changed that folder,
// so no link is followed out of it, and what they made stays.
func (p *Plan) linkHome(Options) error {
	if p.home == "" {
		return nil
	}
	root, err := os.OpenRoot(p.home)
	if err != nil {
		return err
	}
	defer root.Close()
	var shown []string
	for _, g := range p.places {
		if g.origin == system || g.origin >= granted {
			shown = append(shown, g.Source)
		}
	}
	for _, l := range p.links {
		shown = append(shown, l.at)
	}
	slices.Sort(shown)
	host := resolve(hostHome()).real
	for _, file := range shown {
		if file != host && hostfs.Within(file, host) && (p.state == "" || !hostfs.Within(file, p.state)) {
			name := rebase(file, host, "/")[1:]
			_ = root.MkdirAll(path.Dir(name), 0o700)
			_ = root.Symlink(file, name)
		}
	}
	return nil
}

// trimPath drops the folders that the sandbox cannot read from PATH. A shell
// would find a program there, and stop at it.
func (p *Plan) trimPath(Options) error {
	i := slices.IndexFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") })
	dirs := slices.DeleteFunc(filepath.SplitList(p.Env[i][len("PATH="):]), func(dir string) bool {
		r := resolve(dir)
		return path.IsAbs(dir) && !slices.ContainsFunc(p.places, func(g place) bool { return hostfs.Within(r.real, g.Source) || path.Dir(g.Source) == r.real })
	})
	p.setEnv("PATH", strings.Join(dirs, ":"))
	return nil
}

func (p *Plan) addLandlockRules(Options) error {
	c := &p.Setup
	c.NoSpawn, c.Files.Workspace = !p.policy.Spawn, p.Workspace
	for _, g := range p.places {
		switch {
		case g.Source == c.Landlock.Shm: // only the broker opens what is there
		case g.Devices && (g.Writable || g.origin == builtIn):
			c.Rules = append(c.Rules, wire.Rule{Path: g.Source, Access: wire.Read | wire.Overwrite})
		case g.Writable:
			c.Rules = append(c.Rules, wire.Rule{Path: g.Source, Access: wire.Read | wire.Execute | wire.Write})
		default:
			rules := p.readable(g)
			c.Rules = append(c.Rules, rules...)
			// Landlock does not bind the file tools, so of the system they get just what these rules grant.
			for _, rule := range rules {
				if g.origin != builtIn && g.origin != granted && rule.Access&wire.Read != 0 {
					c.Files.Read = append(c.Files.Read, rule.Path)
				}
			}
		}
		if g.Writable && !g.Devices {
			c.Landlock.Writable = append(c.Landlock.Writable, g.Source)
		}
		c.Landlock.Devices = c.Landlock.Devices || g.Devices && g.origin == granted

		switch {
		case g.origin == granted && g.Writable:
			c.Files.Write = append(c.Files.Write, g.Source)
		case g.origin == granted:
			c.Files.Read = append(c.Files.Read, g.Source)
		case g.origin == home, g.origin == private && g.Source != c.Landlock.Shm:
			c.Files.Private = append(c.Files.Private, g.Source)
		}
	}
	// The names in an excluded path can be listed, but not by the file tools.
	for _, excluded := range p.excludedPaths {
		c.Files.Closed = append(c.Files.Closed, excluded.real)
	}
	p.subjects, p.secrets = nil, secrets{}
	return nil
}

// ExplainLandlock is Explain for a sandbox that sees the host's own paths.
func (p *Plan) ExplainLandlock(file string, write bool) (kind, hint string) {
	file = p.canonical(file)
	g, ok := around(p.places, file)
	for _, excluded := range p.excludedPaths {
		if ok && hostfs.Within(file, excluded.real) && hostfs.Within(excluded.real, g.Source) {
			return "hidden", excluded.hint
		}
	}
	switch {
	case ok && (g.Writable || !write), hostfs.Within(file, "/proc"), ok && g.Devices:
		return "", ""
	case !ok && (path.Dir(file) == "/tmp" || path.Dir(file) == varTmp || path.Dir(file) == "/dev/shm") && p.policy.Flags.AllowTmp:
		return "write", "under isolation: landlock, temporary files go in $TMPDIR"
	case write:
		return "write", "allow it with --write, or under policy.write_paths"
	default:
		return "read", "it is outside the sandbox; allow it with --read or --write, or under policy.read_paths or write_paths"
	}
}
