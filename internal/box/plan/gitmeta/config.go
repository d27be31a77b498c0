package gitmeta

import (
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/hostfs"
)

const (
	maxConfigBytes  = 4 << 20 // over all the files that one reader opens
	maxConfigFiles  = 64
	maxIncludeDepth = 10 // git's own limit
)

// A configReader reads config files and their includes within a budget.
type configReader struct {
	host  *hostfs.Reader
	home  string
	files int
	bytes int64
	// open returns the link-free path to read for a file, or "" to skip it.
	open func(path string) string
	// holds decides a condition of includeIf that was found in folder dir.
	holds func(condition, dir string) bool
}

// read visits the settings of a file in git's order, and reports whether the
// budget covered them all.
func (c *configReader) read(path string, depth int, visit func(gitconfig.Setting)) (complete bool) {
	if depth > 0 {
		if c.files--; c.files < 0 || depth > maxIncludeDepth {
			return false
		}
	}
	real := c.open(path)
	text, ok := ReadFile(c.host, real, c.bytes)
	if !ok {
		info := c.host.Lstat(real)
		return info == nil || info.Size() <= c.bytes
	}
	c.bytes -= int64(len(text))
	complete = true
	dir, _ := filepath.Split(path)
	settings, _ := gitconfig.Settings(text)
	for _, s := range settings {
		if s.Is("include", "path") || s.Section == "includeif" && s.Key == "path" && c.holds(s.Subsection, dir) {
			if s.Value != "" && !c.read(from(dir, c.expand(s.Value)), depth+1, visit) {
				complete = false
			}
			continue
		}
		visit(s)
	}
	return complete
}

func (c *configReader) expand(path string) string {
	path = strings.TrimPrefix(path, ":(optional)") // since git 2.52, for a path that may be missing
	if rest, ok := strings.CutPrefix(path, "~/"); ok && c.home != "" {
		return strings.TrimSuffix(c.home, "/") + "/" + rest
	}
	return path
}
