package python

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

// An installation is an interpreter and the files that it needs. It is worked
// out from the layout alone, since running it would run the user's start-up hooks.
type installation struct {
	program string
	// searched says that PATH, and not the config, chose the program.
	searched bool
	// files is set even beside an error: no sandbox may supply what is missing.
	files []string
}

// findInstallation takes the python key: a name on PATH, a program, or a
// virtual environment's folder.
func findInstallation(host *hostfs.Reader, python, dir string) (installation, error) {
	name := cmp.Or(python, "python3")
	in := installation{program: hostfs.Anchor(dir, name)}
	if python != "" && (host.Exists(filepath.Join(in.program, "pyvenv.cfg")) || host.Exists(filepath.Join(in.program, "conda-meta"))) {
		in.program = filepath.Join(in.program, "bin", "python")
	} else if !strings.Contains(name, "/") {
		found, err := exec.LookPath(name)
		if err != nil {
			return installation{}, fmt.Errorf("%s is not on PATH; give the interpreter's path, as in python: .venv/bin/python", name)
		}
		in.program, in.searched = found, true
	}

	prefix := prefixOf(in.program)
	if _, err := exec.LookPath(in.program); err != nil {
		in.files = []string{in.program}
		if target, err := os.Readlink(in.program); err == nil {
			return in, fmt.Errorf("%s leads to %s, which cannot be run; make the virtual environment again", in.program, target)
		}
		if filepath.Base(filepath.Dir(in.program)) == "bin" && !host.Exists(prefix) {
			in.files = []string{prefix}
		}
		return in, fmt.Errorf("there is no interpreter at %s; create it, or correct the tool's python key, which starts at the config file", in.program)
	}

	base := in.program
	if settings := filepath.Join(prefix, "pyvenv.cfg"); host.Exists(settings) {
		in.files = append(in.files, prefix)
		base = leave(base, prefix)
		// An environment made with --copies has only this to go by.
		if home := homeIn(host, settings); filepath.IsAbs(home) {
			in.files = append(in.files, libraries(host, filepath.Dir(home))...)
		}
	}
	// A link in an environment is believed only if it leads to a real Python:
	// a sandbox may have written it before the tool was configured.
	resolved, _ := filepath.EvalSymlinks(base)
	found := libraries(host, prefixOf(resolved))
	if base == in.program || found != nil && filepath.Base(filepath.Dir(resolved)) == "bin" {
		in.files = append(append(in.files, base), found...)
	}
	slices.Sort(in.files)
	in.files = slices.Compact(in.files)
	return in, nil
}

func prefixOf(program string) string { return filepath.Dir(filepath.Dir(program)) }

// leave follows a link until it is out of dir. The result keeps the spelling
// that the link uses, which the sandbox must be able to follow too.
func leave(file, dir string) string {
	for hops := 0; hops < 40 && hostfs.Within(file, dir); hops++ {
		target, err := os.Readlink(file)
		if err != nil {
			break
		}
		file = hostfs.Anchor(filepath.Dir(file), target)
	}
	return file
}

// homeIn returns the folder of the base interpreter that a pyvenv.cfg names.
func homeIn(host *hostfs.Reader, settings string) string {
	for line := range strings.Lines(string(host.ReadStart(settings, 64<<10))) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "home" {
			return filepath.Clean(strings.TrimSpace(value))
		}
	}
	return ""
}

// libraries returns what an interpreter needs of its prefix, or nil if that
// holds no standard library. It is not the whole prefix, which may be ~/.local.
func libraries(host *hostfs.Reader, prefix string) []string {
	var found []string
	standard := false
	for _, name := range []string{"lib", "lib64", "ssl", "share/zoneinfo"} {
		dir := filepath.Join(prefix, name)
		entries, err := os.ReadDir(dir)
		if !host.OK(err) {
			continue
		}
		found = append(found, dir)
		standard = standard || slices.ContainsFunc(entries, func(e os.DirEntry) bool {
			return strings.HasPrefix(e.Name(), "py") && host.Exists(filepath.Join(dir, e.Name(), "os.py"))
		})
	}
	if !standard {
		return nil
	}
	return found
}
