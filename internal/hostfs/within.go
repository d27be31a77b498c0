// Package hostfs compares the host's paths, and searches its files without taking a failure for absence.
package hostfs

import (
	"slices"
	"strings"
)

// Within reports whether path is dir or lies beneath it. Both must be clean and absolute, and no link is followed.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(dir, "/"))
}

// WithinAny is [Within] for any of dirs.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}
