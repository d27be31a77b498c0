package session

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// moduleGlobs refuses a new Python module beside each script in code. Python would import it in place of the real one,
// with the grants of that script's sandbox. Those that are there already are protected if the script imports them.
func moduleGlobs(host *hostfs.Reader, code []string) (globs []protect.Glob) {
	stems := map[string][]string{}
	for _, file := range code {
		if stem, isScript := strings.CutSuffix(filepath.Base(file), ".py"); isScript {
			dir := hostfs.Real(filepath.Dir(file))
			stems[dir] = append(stems[dir], protect.Quote(stem))
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(stems)) {
		refusal := protect.Refusal{Kind: protect.Protected, Key: dir, Asker: protect.FileTool,
			Why: "a tool's or a server's script in " + dir + " would import it" + protect.MayAsk + "choose another folder"}
		var present []string
		for _, entry := range host.ReadDir(dir) {
			if file := filepath.Join(dir, entry.Name()); !entry.IsDir() {
				present = append(present, file)
			} else if host.Exists(file + "/__init__.py") {
				present = append(present, file+"/__init__.py")
			}
		}
		for _, pattern := range []string{"/*.{py,pyc,so}", "/*/__init__.{py,pyc,*so}", "/__pycache__/{" + strings.Join(stems[dir], ",") + "}.*"} {
			globs = append(globs, protect.Glob{Pattern: protect.Quote(dir) + pattern, Except: present, Refusal: refusal})
		}
	}
	return globs
}
