package python

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// checkElsewhere refuses places outside the tool's protected files that it
// would import from, if it can see them and a sandbox can write to them.
func (s source) checkElsewhere(session, own policy.Policy, places []string) error {
	for _, place := range places {
		target := hostfs.Real(place)
		if link, err := os.Readlink(target); err == nil { // it dangles
			target = hostfs.Anchor(filepath.Dir(place), link)
		}
		holds := func(dir string) bool {
			return hostfs.Within(target, hostfs.Real(hostfs.Anchor(session.Workspace, dir)))
		}
		granted := func(grants ...[]policy.Path) bool {
			return slices.ContainsFunc(slices.Concat(grants...), func(g policy.Path) bool { return holds(g.Path) })
		}
		if !slices.ContainsFunc(s.files, holds) && granted(own.ReadPaths, own.WritePaths) && granted(session.WritePaths, own.WritePaths) {
			return fmt.Errorf("a link or an editable install puts its code at %s, where a sandbox may write; "+
				"set the tool's path to a folder that holds that code, or install a copy of it", target)
		}
	}
	return nil
}

// editables lists the places that an environment's editable installs point to.
func editables(host *hostfs.Reader, prefix string) []string {
	var places []string
	versions := host.ReadDir(filepath.Join(prefix, "lib")) // an interpreter need not have one
	for _, version := range versions {
		if !strings.HasPrefix(version.Name(), "py") {
			continue
		}
		site := filepath.Join(prefix, "lib", version.Name(), "site-packages")
		entries := host.ReadDir(site)
		for _, e := range entries {
			finder := strings.HasPrefix(e.Name(), "__editable__") && filepath.Ext(e.Name()) == ".py"
			if !finder && filepath.Ext(e.Name()) != ".pth" {
				continue
			}
			for line := range strings.Lines(string(host.ReadStart(filepath.Join(site, e.Name()), 1<<20))) {
				switch line = strings.TrimSpace(line); {
				case finder && strings.HasPrefix(line, "MAPPING"): // setuptools' table of packages and their folders
					for _, match := range regexp.MustCompile(`'(/[^']*)'`).FindAllStringSubmatch(line, -1) {
						places = append(places, match[1])
					}
				case !finder && line != "" && line[0] != '#' && !strings.HasPrefix(line, "import"):
					places = append(places, hostfs.Anchor(site, line))
				}
			}
		}
	}
	return places
}

// isCode reports whether a link stands for a module or a package, and not for data.
func isCode(host *hostfs.Reader, link string) bool {
	isSource := func(name string) bool { return filepath.Ext(name) == ".py" }
	entries := host.ReadDir(link + "/.") // the dot keeps a FIFO from being opened
	return isSource(link) || slices.ContainsFunc(entries, func(e os.DirEntry) bool { return isSource(e.Name()) })
}
