package secrets

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// writable lists the places, free of links, whose content a sandbox may have chosen.
type writable []string

// writableUnder counts a read-only workspace too: an earlier run may have written it.
func writableUnder(p policy.Policy) writable {
	var w writable
	for _, entry := range append([]policy.Path{{Path: p.Workspace}}, p.WritePaths...) {
		path := entry.Path
		if !filepath.IsAbs(path) && path != p.Workspace {
			path = filepath.Join(p.Workspace, path)
		}
		if absolute, err := filepath.Abs(path); err == nil && path != "" {
			w = append(w, hostfs.Real(absolute))
		}
	}
	return w
}

func (w writable) holds(path string) bool { return hostfs.WithinAny(hostfs.Real(path), w) }

// checkLinks refuses a path that leads through a link which a sandbox could
// point at another file.
func (w writable) checkLinks(path string) error {
	const mostLinks = 40 // as in the kernel, which refuses the path beyond that
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0 && links <= mostLinks; {
		step := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(step)
		switch {
		case err != nil:
			at = step
			continue
		case w.holds(at):
			return fmt.Errorf("a sandbox may change the link %s; name the place that it leads to", step)
		case filepath.IsAbs(target):
			at = "/"
		}
		links++
		rest = append(strings.Split(target, "/"), rest...)
	}
	return nil
}
