package plan

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// around returns the deepest of these places that holds a path.
func around(places []place, file string) (found place, ok bool) {
	for _, g := range places {
		if g.Kind != wire.Link && hostfs.Within(file, g.Target) && len(g.Target) >= len(found.Target) {
			found, ok = g, true
		}
	}
	return found, ok
}

// topBeneath returns the entry of dir that leads to file.
func topBeneath(dir, file string) string {
	name, _, _ := strings.Cut(rebase(file, dir, "/")[1:], "/")
	return path.Join(dir, name)
}

// arrange puts the places in the order to mount them, and drops those that add nothing.
func (p *Plan) arrange(Options) error {
	for _, l := range p.links {
		p.add(builtIn, wire.Mount{Kind: wire.Link, Source: l.to, Target: l.at})
	}
	wanted := slices.DeleteFunc(p.places, p.isHidden)
	strength := func(g place) (n int) {
		for _, better := range []bool{g.Writable, !g.shallow, g.origin == granted} {
			n *= 2
			if better {
				n++
			}
		}
		return n
	}
	slices.SortStableFunc(wanted, func(a, b place) int {
		return cmp.Or(strings.Compare(a.Target, b.Target), strength(b)-strength(a))
	})

	p.places = nil
	for _, g := range wanted {
		if err := p.put(g); err != nil {
			return err
		}
	}
	for _, g := range p.places {
		p.Setup.Mounts = append(p.Setup.Mounts, g.Mount)
	}
	return nil
}

func (p *Plan) put(g place) error {
	outer, inside := around(p.places, g.Target)
	if n := len(p.places); n > 0 && p.places[n-1].Target == g.Target {
		last := &p.places[n-1]
		if g.origin == granted && last.origin == granted && last.Source != g.Source {
			return fmt.Errorf("both %s and %s would appear at %s", last.Source, g.Source, g.Target)
		}
		if last.shallow && !g.shallow && last.Source == g.Source {
			p.subjects[len(p.subjects)-1].readable = true // its subfolders can be read after all
		}
		return nil
	}
	if outer.Kind == wire.ImageRoot {
		if fits, err := p.fitsImage(outer.from.Base(), g); !fits {
			return err
		}
	}
	// An exec list needs the dynamic loader, which would run any file that can be mapped executable.
	g.NoExec = len(p.policy.ExecPaths) > 0 && g.origin >= private && !hostfs.WithinAny(g.Target, p.programs)

	hosts := inside && outer.Kind == wire.Bind && outer.origin != home
	same := hosts && g.Kind == wire.Bind && rebase(g.Target, outer.Target, outer.Source) == g.Source
	switch {
	case same && g.Source == p.workspace && p.state != "" && hostfs.Within(g.Source, p.state) && hostfs.Within(p.state, outer.Source):
		// A server keeps workspaces in the state folder, and a mask over that would cover them.
		if outer.Writable {
			return hint.With(fmt.Errorf("%s is writable and holds the state folder, where this workspace lies", outer.Source), "choose another with --state")
		}
		p.places = append(p.places, place{Mount: wire.Mount{Kind: wire.Scaffold, Target: rebase(p.state, outer.Source, outer.Target)}})
		hosts = false
	case hosts && outer.shallow && path.Dir(g.Target) != outer.Target:
		p.places = append(p.places, place{Mount: wire.Mount{Kind: wire.Scaffold, Target: topBeneath(outer.Target, g.Target)}})
		hosts = false
	case hosts && p.shutToOthers(outer, g.Target) != "":
		p.places = append(p.places, place{Mount: wire.Mount{Kind: wire.Scaffold, Target: p.shutToOthers(outer, g.Target)}})
		hosts = false
	case hosts && g.Kind == wire.Link:
		return nil // the host's own is there
	case same && !outer.shallow && (outer.Writable || !g.Writable) && (g.origin <= outer.origin || outer.origin >= granted):
		if !outer.NoExec || g.NoExec {
			return nil
		}
		g.Writable, g.origin = outer.Writable, outer.origin
	case hosts && g.origin == granted && !same:
		if r := resolve(rebase(g.Target, outer.Target, outer.Source)); r.err != nil || len(r.links) > 0 {
			return fmt.Errorf("cannot show %s at %s: that lies in %s, where Mitten makes no mount points; make it first, or choose a place such as /mnt/%s",
				g.Source, g.Target, outer.Target, path.Base(g.Source))
		}
	case inside && outer.Kind != wire.ImageRoot && (outer.origin == private || outer.origin == home):
		p.addScaffold(outer, g)
	}
	if g.shallow {
		p.subjects = append(p.subjects, subject{path: g.Source, real: g.Source, readable: same && !outer.shallow, children: subfolders, hint: shallowHint})
	}
	g.Own = !hosts
	p.places = append(p.places, g)
	return nil
}

// shutToOthers returns the first folder on the way through a system mount
// that root's sandbox, having an unprivileged id there, cannot enter.
func (p *Plan) shutToOthers(outer place, file string) string {
	if os.Geteuid() != 0 || p.owned(outer) {
		return ""
	}
	for dir := topBeneath(outer.Target, file); dir != file; dir = topBeneath(dir, file) {
		if info, err := os.Lstat(rebase(dir, outer.Target, outer.Source)); err == nil && info.Mode()&0o001 == 0 {
			return dir
		}
	}
	return ""
}

const shallowHint = "its folder is granted with recursive: false"

// addScaffold makes the folders that lead to a grant read-only. In the private
// /tmp or home they would be writable, and a write to ../x would seem to work
// and reach nothing. Folders that toolchains write to are left alone.
func (p *Plan) addScaffold(outer, g place) {
	top := topBeneath(outer.Target, g.Target)
	name := path.Base(top)
	if top == g.Target || outer.origin == home && (g.origin < granted || name[0] == '.' || name == "go" ||
		slices.ContainsFunc(p.places, func(earlier place) bool { return hostfs.Within(earlier.Target, top) })) {
		return
	}
	p.places = append(p.places, place{Mount: wire.Mount{Kind: wire.Scaffold, Target: top, Own: true}})
}

// isHidden reports whether a hidden path holds all of a place.
func (p *Plan) isHidden(g place) bool {
	return g.Kind == wire.Bind && g.origin != home && !hostfs.Within(g.Target, "/.mitten") &&
		slices.ContainsFunc(p.subjects, func(s subject) bool {
			return s.overrides && s.children == itself && hostfs.Within(g.Source, s.real)
		})
}

// addRules repeats the mounts' limits in Landlock, and sets the file tools' reach.
func (p *Plan) addRules(o Options) error {
	if err := p.pinHidden(o); err != nil {
		return err
	}
	c := &p.Setup
	c.NoSpawn, c.NoMemfd = !p.policy.Spawn, len(p.policy.ExecPaths) > 0
	c.Files.Workspace = p.Workspace
	c.Rules = []wire.Rule{{Path: "/", Access: wire.List}}
	if c.Image != nil { // all else of the root is within the file tools' reach
		c.Files.Closed = []string{"/proc", "/dev", "/.mitten"}
	}
	for _, g := range p.places {
		access := wire.Read
		switch {
		case g.Kind == wire.Link:
			continue
		case g.Kind == wire.Scaffold:
			c.Files.Closed = append(c.Files.Closed, g.Target)
			continue
		case g.Kind == wire.Proc || g.Kind == wire.Devpts || g.Devices && (g.Writable || g.origin == builtIn):
			access |= wire.Overwrite
		case g.Writable:
			access |= wire.Write
		}
		if len(p.policy.ExecPaths) == 0 {
			access |= wire.Execute
		}
		c.Rules = append(c.Rules, wire.Rule{Path: g.Target, Access: access})
		if g.Target == gitIgnore { // a rule on the file would not pass to the newer one that covers it
			c.Rules = append(c.Rules, wire.Rule{Path: path.Dir(gitIgnore), Access: wire.Read})
		}

		switch {
		case g.origin == granted && g.Writable, g.Kind == wire.ImageRoot && o.Workspace != nil: // where no place is more the user's than another
			c.Files.Write = append(c.Files.Write, g.Target)
		case g.origin == private || g.origin == home:
			c.Files.Private = append(c.Files.Private, g.Target)
		case g.Kind == wire.Bind || g.Kind == wire.File:
			c.Files.Read = append(c.Files.Read, g.Target)
		}
	}
	for _, program := range p.startable() {
		if g, ok := around(p.places, program); ok && g.Kind == wire.Bind {
			c.Rules = append(c.Rules, wire.Rule{Path: program, Access: wire.Execute})
		}
	}
	return nil
}

// startable is the exec list with the dynamic loaders that its programs need.
func (p *Plan) startable() []string {
	if len(p.policy.ExecPaths) == 0 {
		return nil
	}
	programs := slices.Clone(p.programs)
	for _, pattern := range []string{"/lib*/ld-linux*.so*", "/lib/ld-musl-*.so*"} {
		loaders, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, loader := range loaders {
			if r := resolve(loader); r.err == nil {
				programs = append(programs, r.real)
			}
		}
	}
	return programs
}
