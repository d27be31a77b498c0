package rules

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// matchPath matches one absolute path. With a final slash, it is a whole tree.
func (a argument) matchPath(s *subject, file string) bool {
	tree := strings.HasSuffix(file, "/")
	aliases := s.aliases(path.Clean(file))
	for _, glob := range a.globs {
		for _, anchored := range a.anchor(s, glob) {
			for _, alias := range aliases {
				if doublestar.MatchUnvalidated(anchored, alias) || tree && a.restricts && mayHold(alias, anchored) {
					return true
				}
			}
		}
	}
	return false
}

// anchor returns the absolute globs that glob stands for.
func (a argument) anchor(s *subject, glob string) []string {
	if strings.HasSuffix(glob, "/") {
		glob += "**"
	}
	base, rest := glob, ""
	if plain := head(glob); plain != glob {
		cut := strings.LastIndexByte(plain, '/') + 1
		base, rest = glob[:cut], glob[cut:]
	}
	if base == "" && a.restricts && strings.HasPrefix(rest, "**") {
		base = "/"
	}
	if !path.IsAbs(base) {
		base = path.Join(s.Workspace, base)
	}
	globs := []string{path.Join(protect.Quote(base), rest)}
	// A sandbox may have made a link in the pattern's own folders, so following
	// one may widen a restriction, and never a permission.
	if a.restricts {
		if resolved := hostfs.Real(base); resolved != base {
			globs = append(globs, path.Join(protect.Quote(resolved), rest))
		}
	}
	return globs
}

// aliases spells a path in the workspace under each of the workspace's names.
func (s *subject) aliases(file string) []string {
	if s.roots == nil {
		s.roots = slices.Compact([]string{path.Clean(s.Workspace), hostfs.Real(s.Workspace)})
		if s.Workdir != "" && !slices.Contains(s.roots, s.Workdir) {
			s.roots = append(s.roots, s.Workdir)
		}
	}
	aliases := []string{file}
	for _, root := range s.roots {
		rest, ok := strings.CutPrefix(file+"/", root+"/")
		for _, other := range s.roots {
			if ok && other != root {
				aliases = append(aliases, path.Join(other, rest))
			}
		}
	}
	return aliases
}

// mayHold reports whether glob could match something beneath folder.
func mayHold(folder, glob string) bool {
	for i := 1; i < len(glob); i++ {
		if glob[i] == '/' && doublestar.MatchUnvalidated(glob[:i], folder) {
			return true
		}
	}
	return folder == "/"
}
