package plan

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
)

// Landlock only grants, and a grant covers all beneath it. An excluded path is
// left out of a read-only tree by granting all that lies beside it instead.
// A writable tree can have none: nothing new could be made in the folders above it.

// addExcluded excludes what must be hidden, and refuses what cannot be.
func (p *Plan) addExcluded(o Options) error {
	add := func(s subject, what, fix string) error {
		r := resolve(s.path)
		if grant, open := p.writableAround(r); open {
			return unfit(fmt.Sprintf("cannot hide %s inside the writable %s, and it is %s", s.path, grant, what), fix)
		}
		s.real = r.real
		p.excludedPaths = append(p.excludedPaths, s)
		return nil
	}
	for _, entry := range p.policy.HiddenPaths {
		if err := add(p.hiddenSubject(entry), "a hidden path or a secret's file", "move it out of every writable path"); err != nil {
			return err
		}
	}
	p.places = slices.DeleteFunc(p.places, func(g place) bool {
		return g.origin != home && !hostfs.Within(g.Source, p.private) && slices.ContainsFunc(p.excludedPaths, func(excluded subject) bool {
			return hostfs.Within(g.Source, excluded.real) && (excluded.children == itself || path.Dir(g.Source) == excluded.real && !resolve(g.Source).folder)
		})
	})
	if p.state != "" {
		s := subject{path: p.state, hint: stateHint}
		if err := add(s, "Mitten's state", "choose another folder with --state"); err != nil {
			return err
		}
	}
	for _, s := range p.otherLogins {
		if err := add(s, "Mitten's state", "grant less of the home folder"); err != nil {
			return err
		}
	}
	if config, err := filepath.Abs(o.Config); err == nil && o.Config != "" {
		if _, open := p.writableAround(route{real: resolve(config).real}); !open { // there it can be read, as under the other kinds
			p.excludedPaths = append(p.excludedPaths, subject{real: resolve(config).real, hint: "it is Mitten's config"})
		}
	}
	s := subject{path: path.Dir(p.private), hint: "it holds other sandboxes' temporary files"}
	if err := add(s, "where sandboxes keep their temporary files", "start Mitten with $TMPDIR set to a folder outside it"); err != nil {
		return err
	}
	for _, s := range p.subjects { // toolchains' credentials
		s.real = resolve(s.path).real
		p.excludedPaths = append(p.excludedPaths, s)
	}
	for _, s := range p.registryLogins() {
		r := resolve(s.path)
		if _, open := p.writableAround(r); r.err == nil && !open {
			s.real = r.real
			p.excludedPaths = append(p.excludedPaths, s)
		}
	}
	if os.Geteuid() == 0 {
		p.addRootOnlyHoles()
	}
	return nil
}

// addRootOnlyHoles covers /etc alone. That is where such files are, and all of the system would take seconds.
func (p *Plan) addRootOnlyHoles() {
	if g, ok := around(p.places, "/etc"); !ok || g.Writable {
		return
	}
	p.findRootOnly("/etc", func(string) bool { return true }, func(file string) {
		p.excludedPaths = append(p.excludedPaths, subject{real: file, hint: rootOnlyHint})
	})
}

func statOf(file string) (stat unix.Stat_t, ok bool) { return stat, unix.Lstat(file, &stat) == nil }

// readable returns the rules for a read-only place. Around an excluded path they name
// what is there now, so a file that appears later cannot be read.
func (p *Plan) readable(g place) []wire.Rule {
	excludedPaths := slices.DeleteFunc(slices.Clone(p.excludedPaths), func(excluded subject) bool {
		return !hostfs.Within(excluded.real, g.Source) || excluded.real == g.Source && !excluded.overrides
	})
	if len(excludedPaths) == 0 && !g.shallow {
		return []wire.Rule{{Path: g.Source, Access: wire.Read | wire.Execute}}
	}
	rules := []wire.Rule{{Path: g.Source, Access: wire.List}}
	var walk func(dir string)
	walk = func(dir string) {
		noFiles := slices.ContainsFunc(excludedPaths, func(excluded subject) bool { return excluded.real == dir })
		entries := p.host.ReadDir(dir) // a folder that cannot be listed has nothing granted in it
		for _, entry := range entries {
			file := path.Join(dir, entry.Name())
			hidden, around := false, false
			for _, excluded := range excludedPaths {
				hidden = hidden || excluded.real == file && excluded.children == itself
				around = around || hostfs.Within(excluded.real, file)
			}
			switch {
			case hidden, entry.Type() == fs.ModeSymlink, !utf8.ValidString(file), entry.IsDir() && g.shallow, !entry.IsDir() && noFiles:
			case around && entry.IsDir():
				walk(file)
			default:
				rules = append(rules, wire.Rule{Path: file, Access: wire.Read | wire.Execute})
			}
		}
	}
	walk(g.Source)
	return rules
}
