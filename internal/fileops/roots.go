package fileops

import (
	"path"
	"strings"
)

// access is what the roots allow at a path.
type access int

const (
	unreachable access = iota
	readable
	writable
	private
)

func (s *Server) addRoots(paths []string, a access) {
	for _, p := range paths {
		s.roots[path.Clean(p)] = a
	}
}

// accessAt returns the access of the deepest root that covers a canonical path.
func (s *Server) accessAt(p string) access {
	for {
		if a, ok := s.roots[p]; ok || p == "/" {
			return a
		}
		p = p[:max(strings.LastIndexByte(p, '/'), 1)]
	}
}

// below returns p as seen from the folder dir, if it lies strictly inside it.
func below(dir, p string) (string, bool) {
	rest, ok := strings.CutPrefix(p, join(dir, ""))
	return rest, ok && rest != ""
}

func join(dir, name string) string {
	if dir == "/" {
		return "/" + name
	}
	return dir + "/" + name
}

// name shortens a canonical path to the form that a model would write.
func (s *Server) name(p string) string {
	if p == s.Workspace {
		return "."
	}
	if rest, ok := below(s.Workspace, p); ok && s.Workspace != "" {
		if rest == "~" || strings.HasPrefix(rest, "~/") { // which would mean the home folder
			return "./" + rest
		}
		return rest
	}
	return p
}

func outside(p string, write bool) *Error {
	setting := "read_paths"
	if write {
		setting = "write_paths"
	}
	return failure(Denied, "%s is outside the workspace", p).hint("add it to %s", setting).at(p)
}
