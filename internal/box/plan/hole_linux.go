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

// Landlock only grants, and a grant covers all beneath it. A hole is a path
// left out of a read-only tree by granting all that lies beside it instead.
// A writable tree can have none: nothing new could be made in the folders above it.

// addHoles turns what must be hidden into holes, and refuses what cannot be one.
func (p *Plan) addHoles(o Options) error {
	const move = "move it out of every writable path"
	add := func(s subject, what, fix string) error {
		r := resolve(s.path)
		if grant, open := p.writableAround(r); open {
			return &Unfit{fmt.Sprintf("cannot hide %s inside the writable %s, and it is %s", s.path, grant, what), fix}
		}
		s.real = r.real
		p.holes = append(p.holes, s)
		return nil
	}
	for _, entry := range p.policy.HiddenPaths {
		s := subject{path: p.absolute(entry.Path), overrides: true, hint: "it is listed under policy.hidden_paths"}
		if r := resolve(s.path); entry.NonRecursive && r.folder {
			s.children = plainFiles
		}
		if err := add(s, "a hidden path or a secret's file", move); err != nil {
			return err
		}
	}
	p.places = slices.DeleteFunc(p.places, func(g place) bool {
		return g.origin != home && !hostfs.Within(g.Source, p.private) && slices.ContainsFunc(p.holes, func(hole subject) bool {
			return hostfs.Within(g.Source, hole.real) && (hole.children == itself || path.Dir(g.Source) == hole.real && !resolve(g.Source).folder)
		})
	})
	if p.state != "" {
		s := subject{path: p.state, hint: "it is Mitten's state, which no setting opens"}
		if err := add(s, "Mitten's state", "choose another folder with --state"); err != nil {
			return err
		}
	}
	if config, err := filepath.Abs(o.Config); err == nil && o.Config != "" { // checkProtected has seen that it is not writable
		p.holes = append(p.holes, subject{real: resolve(config).real, hint: "it is Mitten's config"})
	}
	s := subject{path: path.Dir(p.private), hint: "it holds other sandboxes' temporary files"}
	if err := add(s, "where sandboxes keep their temporary files", "start Mitten with $TMPDIR set to a folder outside it"); err != nil {
		return err
	}
	for _, s := range p.subjects { // toolchains' credentials
		s.real = resolve(s.path).real
		p.holes = append(p.holes, s)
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
	findRootOnly("/etc", func(string) bool { return true }, func(file string) {
		p.holes = append(p.holes, subject{real: file, hint: rootOnlyHint})
	})
}

func statOf(file string) (stat unix.Stat_t, ok bool) { return stat, unix.Lstat(file, &stat) == nil }

// readable returns the rules for a read-only place. Around a hole they name
// what is there now, so a file that appears later cannot be read.
func (p *Plan) readable(g place) []wire.Rule {
	holes := slices.DeleteFunc(slices.Clone(p.holes), func(hole subject) bool {
		return !hostfs.Within(hole.real, g.Source) || hole.real == g.Source && !hole.overrides
	})
	if len(holes) == 0 && !g.shallow {
		return []wire.Rule{{Path: g.Source, Access: wire.Read | wire.Execute}}
	}
	rules := []wire.Rule{{Path: g.Source, Access: wire.List}}
	var walk func(dir string)
	walk = func(dir string) {
		noFiles := slices.ContainsFunc(holes, func(hole subject) bool { return hole.real == dir })
		entries, _ := os.ReadDir(dir) // a folder that cannot be listed has nothing granted in it
		for _, entry := range entries {
			file := path.Join(dir, entry.Name())
			hidden, around := false, false
			for _, hole := range holes {
				hidden = hidden || hole.real == file && hole.children == itself
				around = around || hostfs.Within(hole.real, file)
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
