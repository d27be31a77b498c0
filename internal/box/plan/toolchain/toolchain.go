// Package toolchain finds the folders that the programs on PATH need, so that
// a sandbox can show them read-only without showing the rest of the home folder.
//
// It runs no program. It knows version managers by their roots, and other
// installations by their layout; in doubt it shows less.
package toolchain

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

// Set is what a sandbox needs to run the programs on PATH.
type Set struct {
	// Dirs holds folders and files to show read-only, spelled as programs name
	// them. The links on the way to each are needed too.
	Dirs []string
	// Caches holds the host's download caches, to lend read-only while the
	// sandbox has no network.
	Caches []string
	// Layered holds those that need a writable layer over them, and Copies the small files of which
	// the sandbox needs a copy. Both lie in the home folder.
	Layered, Copies []string
	Lent            []Lent
	// Hidden holds the real paths of files and folders that may hold
	// credentials, inside Dirs, Caches or the system's folders.
	Hidden []string
	// Env holds NAME=value pairs that the toolchains need. None is a secret.
	Env []string
}

const maxPathEntries = 256

// system lists what every sandbox shows already.
var system = []string{"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// Discover follows PATH. resolve returns a path's link-free form, and fails
// for one that is missing or passes through a path that a sandbox can write.
// Nothing is read or returned unless resolve accepts it.
func Discover(host *hostfs.Reader, home string, getenv func(string) string, resolve func(path string) (real string, ok bool)) Set {
	d := &finder{host: host, home: filepath.Clean(home), getenv: getenv, resolver: resolve, resolved: map[string]string{}, done: map[string]bool{}}
	d.setBounds()
	d.findRoots()
	entries := filepath.SplitList(getenv("PATH"))
	for _, dir := range entries[:min(len(entries), maxPathEntries)] {
		if !filepath.IsAbs(dir) || d.onWindowsDrive(dir) {
			continue
		}
		dir = filepath.Clean(dir)
		if _, ok := d.resolve(dir); ok && !slices.Contains(d.path, dir) {
			d.path = append(d.path, dir)
			d.pathEntry(dir)
		}
	}
	d.languages()
	return d.result()
}

type finder struct {
	host     *hostfs.Reader
	home     string
	getenv   func(string) string
	resolver func(string) (string, bool)

	resolved map[string]string // "" for a failure
	done     map[string]bool
	broad    []string // neither these nor their parents are ever shown
	private  []string // nothing in these is ever shown
	roots    []root
	path     []string
	set      Set
}

func (d *finder) setBounds() {
	d.broad = []string{"/tmp", "/var/tmp", "/var/lib", "/run/user", "/opt", "/home", "/mnt", "/media", "/srv", "/root"}
	d.private = []string{"/proc", "/sys", "/dev"}
	for _, name := range []string{"TMPDIR", "CARGO_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"} {
		d.broad = append(d.broad, d.spellings(d.getenv(name))...)
	}
	for _, name := range []string{".", ".local", ".local/share", ".local/state", ".config", ".cache", ".cargo", ".m2", ".gradle", ".docker"} {
		d.broad = append(d.broad, d.spellings(filepath.Join(d.home, name))...)
	}
	for _, name := range []string{".ssh", ".gnupg", ".aws", ".kube", ".password-store"} {
		d.private = append(d.private, d.spellings(filepath.Join(d.home, name))...)
	}
}

// spellings returns an absolute path, and its real form if that differs.
func (d *finder) spellings(path string) []string {
	if !filepath.IsAbs(path) {
		return nil
	}
	path = filepath.Clean(path)
	if real, ok := d.resolve(path); ok && real != path {
		return []string{path, real}
	}
	return []string{path}
}

// onWindowsDrive spots the entries that WSL appends to PATH. They are slow to
// look at, and their programs cannot run in a sandbox.
func (d *finder) onWindowsDrive(dir string) bool {
	return d.getenv("WSL_DISTRO_NAME") != "" && strings.HasPrefix(dir, "/mnt/") && len(dir) > 6 && dir[6] == '/'
}

func (d *finder) resolve(path string) (string, bool) {
	real, ok := d.resolved[path]
	if !ok && filepath.IsAbs(path) {
		if r, ok := d.resolver(path); ok {
			real = r
		}
		d.resolved[path] = real
	}
	return real, real != ""
}

// first reports whether this is the first time that a step is taken for path.
func (d *finder) first(step, path string) bool {
	key := step + ":" + path
	seen := d.done[key]
	d.done[key] = true
	return !seen
}

// showable resolves path, and refuses it if it holds more than a toolchain.
func (d *finder) showable(path string) (real string, ok bool) {
	real, mode, ok := d.mode(path)
	if !ok || hostfs.WithinAny(real, d.private) || slices.ContainsFunc(d.broad, func(b string) bool { return hostfs.Within(b, real) }) {
		return "", false
	}
	return real, mode.IsDir() || mode.IsRegular()
}

func (d *finder) show(path string) bool {
	real, ok := d.showable(path)
	if ok && (!hostfs.WithinAny(path, system) || !hostfs.WithinAny(real, system)) {
		d.set.Dirs = append(d.set.Dirs, path)
	}
	return ok
}

func (d *finder) showParts(dir string, parts ...string) {
	for _, part := range parts {
		d.show(filepath.Join(dir, part))
	}
}

func (d *finder) lend(path string) bool {
	_, ok := d.showable(path)
	if ok {
		d.set.Caches = append(d.set.Caches, path)
	}
	return ok
}

func (d *finder) hide(dir string, names ...string) {
	for _, name := range names {
		if real, ok := d.resolve(filepath.Join(dir, name)); ok {
			d.set.Hidden = append(d.set.Hidden, real)
		}
	}
}

// pass hands variables on to the sandbox, if they are set.
func (d *finder) pass(names ...string) {
	for _, name := range names {
		if value := d.getenv(name); value != "" {
			d.set.Env = append(d.set.Env, name+"="+value)
		}
	}
}

func (d *finder) result() Set {
	s := d.set
	for _, list := range []*[]string{&s.Dirs, &s.Caches, &s.Hidden, &s.Env} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	// A path is redundant if another holds it and no link lies between the two.
	all := slices.Clone(s.Dirs)
	s.Dirs = slices.DeleteFunc(s.Dirs, func(path string) bool {
		return slices.ContainsFunc(all, func(dir string) bool {
			return dir != path && hostfs.Within(path, dir) && d.resolved[path] == d.resolved[dir]+path[len(dir):]
		})
	})
	visible := slices.Clone(system)
	for _, path := range slices.Concat(s.Dirs, s.Caches, s.Layered) {
		visible = append(visible, d.resolved[path])
	}
	s.Hidden = slices.DeleteFunc(s.Hidden, func(path string) bool { return !hostfs.WithinAny(path, visible) })
	return s
}
