// Package protect judges a change to a file by its path: nothing that a sandbox writes may run outside
// by itself, and the operator's rules on writes bind it. All paths are the host's, clean and free of links.
package protect

import (
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/hostfs"
)

// Act is what a change does at a path.
type Act int

// The kinds of Act.
const (
	Write      Act = iota // make a file, or change one
	MakeFolder            // or change a folder's mode
	MakeLink              // a symbolic one
	Remove
)

// Asker says whose question can lift a refusal.
type Asker int

// The kinds of Asker.
const (
	Nobody   Asker = iota
	FileTool       // since it can show a person the whole change beforehand
	AnyTool
)

// The kinds of Refusal.
const (
	Protected = "protected"
	Ruled     = "rule"
	Unkept    = "history"
	// Call is a system call's, whose name stands for the path.
	Call = "syscall"
	// Way is a folder's through which a pointer is to lead. The supervisor lifts it once it has recorded that.
	Way = "way"
	// NewLink is a symbolic link's. The supervisor lifts it unless it lies on a way, which another sandbox may have only just recorded.
	NewLink = "link"
)

// MayAsk stands between the reason and the fix, in a refusal that a file tool can ask about.
const MayAsk = "; a file tool can ask a person, or else "

// A Refusal is one reason why a path may not be changed.
type Refusal struct {
	Kind, Path, Why string
	// Key names what a person's yes is for, or for a Way its pointer.
	Key   string
	Asker Asker
	// top is the folder that a name hangs from. A move of that folder leaves it as protected as it was.
	top string
}

func (r Refusal) Error() string { return r.Path + ": " + r.Why }

// Carries reports whether a refusal holds for a file within a folder, wherever the folder lies.
func (r Refusal) Carries(folder string) bool { return r.top != "" && hostfs.Within(r.top, folder) }

// A Path is protected at one place, with all beneath it. No link may be put on the way to it.
type Path struct {
	Path, Why string
	Asker     Asker
	// Removable lets it go, since nothing runs for that.
	Removable bool
	// Route protects nothing but the way.
	Route bool
	// Except lies beneath it, and is left open.
	Except string
}

// A Glob refuses changes to what it matches.
type Glob struct {
	Pattern string
	Except  []string
	Refusal Refusal
}

// Quote makes a path stand for itself in a pattern.
var Quote = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`).Replace

// matches also takes in a link that would lead the pattern elsewhere, as far as that has no **.
func (g Glob) matches(file string, act Act) bool {
	matched := doublestar.MatchUnvalidated(g.Pattern, file)
	for way, _, _ := strings.Cut(g.Pattern, "/**"); act == MakeLink && !matched && len(way) > 1; way = path.Dir(way) {
		matched, _ = doublestar.Match(way, file) // a brace may have been cut in two
	}
	return matched && !slices.Contains(g.Except, file)
}

// Rules are all that is protected in one sandbox, beside the table of names and git's own files.
type Rules struct {
	Workspace string
	// Roots are the writable folders, and Unlocked the grants that name a protected path.
	Roots, Unlocked []string
	// Contained says that the workspace lies in a volume. No name in it is protected, since nothing runs from there outside.
	Contained bool
	Paths     []Path
	Globs     []Glob
	// Hooks holds the relative values of core.hooksPath. Git looks for them in every working tree.
	Hooks []string
	// Watched holds patterns, with at most one *, for names of which the supervisor must know that a sandbox wrote them.
	Watched []string
}

// A Judge applies rules. It is not safe for concurrent use.
type Judge struct {
	*Rules
	// Local says where this process finds a path.
	Local func(file string) string
	*Memory
	// Adopted holds folders that count as git's although their HEAD has yet to come.
	Adopted []string
	// Sure is for asking whether a file has been protected so far, where doubt must count as no.
	Sure bool
}

// Memory is what the judges of one sandbox have learnt from its changes.
type Memory struct {
	// routes are where the pointers lead that it wrote.
	routes []Path
}

// Refusals returns every reason against an act, those that no yes can lift first.
func (j Judge) Refusals(file string, act Act) (list []Refusal) {
	paths := j.Paths
	if act == MakeLink {
		paths = slices.Concat(paths, j.routes)
	}
	for _, p := range paths {
		inside := hostfs.Within(file, p.Path) && !p.Route && (p.Except == "" || !hostfs.Within(file, p.Except)) && (act != Remove || !p.Removable)
		if inside || act == MakeLink && hostfs.Within(p.Path, file) {
			list = append(list, Refusal{Kind: Protected, Why: p.Why, Key: p.Path, Asker: p.Asker})
		}
	}
	for _, g := range j.Globs {
		if g.matches(file, act) {
			list = append(list, g.Refusal)
		}
	}
	if !j.contains(file) {
		list = append(list, j.byName(file, act)...)
	}
	if act != Remove && !j.contains(file) {
		list = append(list, j.byGit(file, act)...)
	}
	for i := range list {
		list[i].Path = file
	}
	slices.SortStableFunc(list, func(a, b Refusal) int { return int(a.Asker - b.Asker) })
	return list
}

func (r *Rules) contains(file string) bool { return r.Contained && hostfs.Within(file, r.Workspace) }

// byName looks for the table's names, at any depth.
func (j Judge) byName(file string, act Act) []Refusal {
	for s := range steps(file) {
		part, top := s.name, s.dir
		if part[0] != '.' && !strings.EqualFold(part[:min(len(part), len("opencode"))], "opencode") {
			continue
		}
		next, _, _ := strings.Cut(s.rest, "/")
		for _, n := range names {
			first, second, nested := strings.Cut(n.path, "/")
			if !strings.EqualFold(part, first) || nested && (next == "" && act != MakeLink || next != "" && !strings.EqualFold(next, second)) {
				continue
			}
			if j.exempt(top) || j.unlocks(file, top+"/"+part) {
				continue
			}
			why := n.reason + MayAsk + "allow changes with --write " + j.Name(path.Join(top, n.path)) + ", or under policy.write_paths"
			return []Refusal{{Kind: Protected, Why: why, Key: path.Join(top, n.path), Asker: FileTool, top: top}}
		}
	}
	return nil
}

// A step is one name on the way to a file, with the folder that holds it and what follows it.
type step struct{ dir, name, rest string }

func steps(file string) iter.Seq[step] {
	return func(yield func(step) bool) {
		for rest := strings.TrimPrefix(file, "/"); rest != ""; {
			s := step{dir: file[:len(file)-len(rest)-1]}
			if s.name, rest, _ = strings.Cut(rest, "/"); s.name == "" {
				continue
			}
			if s.rest = rest; !yield(s) {
				return
			}
		}
	}
}

// exempt reports whether a folder lies above every root, or among installed packages.
func (j Judge) exempt(dir string) bool {
	if hostfs.Within(dir, j.Workspace) {
		dir = dir[len(j.Workspace):]
	} else if !hostfs.WithinAny(dir, j.Roots) {
		return true
	}
	return slices.ContainsFunc(strings.Split(dir, "/"), func(part string) bool { return slices.Contains(installed, part) })
}

// unlocks reports whether a grant that holds file names the protected path start, or a part of it.
func (j Judge) unlocks(file, start string) bool {
	return slices.ContainsFunc(j.Unlocked, func(grant string) bool { return hostfs.Within(file, grant) && hostfs.Within(grant, start) })
}

// Name shortens a path in the workspace.
func (r *Rules) Name(file string) string { return strings.TrimPrefix(file, r.Workspace+"/") }
