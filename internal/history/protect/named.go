package protect

import (
	"slices"

	"github.com/mitten/mitten/internal/hostfs"
)

// Named is what is protected only for as long as a config names it, or a protected link leads to it.
type Named struct{ Paths, Hooks []string }

// Named returns that part of the rules.
func (r *Rules) Named() Named {
	n := Named{Hooks: r.Hooks}
	for _, p := range r.Paths {
		if !p.Route && p.Except == "" && (p.Why == GitHint || p.Asker == FileTool) {
			n.Paths = append(n.Paths, p.Path)
		}
	}
	return n
}

// With returns what either holds.
func (n Named) With(other Named) Named {
	union := func(a, b []string) []string {
		all := slices.Concat(a, b)
		slices.Sort(all)
		return slices.Compact(all)
	}
	return Named{union(n.Paths, other.Paths), union(n.Hooks, other.Hooks)}
}

// WouldRefuse reports whether an act would be refused if n were still protected.
func (j Judge) WouldRefuse(n Named, file string, act Act) bool {
	if j.contains(file) || hostfs.WithinAny(file, j.Unlocked) {
		return false
	}
	return slices.ContainsFunc(n.Paths, func(named string) bool {
		return hostfs.Within(file, named) || act == MakeLink && hostfs.Within(named, file)
	}) || slices.ContainsFunc(n.Hooks, func(hooks string) bool {
		top, found := hookIn(file, hooks, act)
		return found && !j.exempt(top)
	})
}
