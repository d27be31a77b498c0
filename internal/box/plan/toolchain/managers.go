package toolchain

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

// A manager keeps toolchains under one root. It is shown when PATH leads there.
type manager struct {
	variable string   // names the root
	defaults []string // where the root is otherwise, from the home folder
	parts    []string // what to show of the root; nil for all of it
	installs string   // a pattern for the installations, each of which may hold credentials
	env      []string // settings that choose a version
	files    []string // files in the home folder that choose a version
}

var managers = []manager{
	{variable: "PYENV_ROOT", defaults: []string{".pyenv"}, installs: "versions/*", env: []string{"PYENV_VERSION"}, files: []string{".python-version"}},
	{variable: "RBENV_ROOT", defaults: []string{".rbenv"}, installs: "versions/*", env: []string{"RBENV_VERSION"}, files: []string{".ruby-version"}},
	{variable: "NODENV_ROOT", defaults: []string{".nodenv"}, installs: "versions/*", env: []string{"NODENV_VERSION"}, files: []string{".node-version"}},
	{variable: "GOENV_ROOT", defaults: []string{".goenv"}, env: []string{"GOENV_VERSION"}},
	{variable: "NVM_DIR", defaults: []string{".nvm", ".config/nvm"}, installs: "versions/node/*"},
	{variable: "FNM_DIR", defaults: []string{".local/share/fnm", ".fnm"}, installs: "node-versions/*/installation"},
	{variable: "VOLTA_HOME", defaults: []string{".volta"}, installs: "tools/image/node/*"},
	{variable: "ASDF_DATA_DIR", defaults: []string{".asdf"}, installs: "installs/*/*", files: []string{".tool-versions"}},
	{variable: "ASDF_DIR"},
	{variable: "MISE_DATA_DIR", defaults: []string{".local/share/mise"}, installs: "installs/*/*", files: []string{".tool-versions"}},
	{variable: "SDKMAN_DIR", defaults: []string{".sdkman"}, parts: []string{"candidates"}},
	{variable: "BUN_INSTALL", defaults: []string{".bun"}, parts: []string{"bin", "install/global"}},
	{variable: "DENO_INSTALL", defaults: []string{".deno"}, parts: []string{"bin"}},
	{variable: "UV_PYTHON_INSTALL_DIR", defaults: []string{".local/share/uv/python"}, installs: "*"},
}

// A root is a place where a manager is installed.
type root struct {
	*manager
	path, real string
	usual      bool // the manager finds it with no variable set
}

func (d *finder) findRoots() {
	add := func(m *manager, path string, usual bool) {
		if real, ok := d.showable(path); ok {
			d.roots = append(d.roots, root{m, path, real, usual})
		}
	}
	for i := range managers {
		m := &managers[i]
		if path := d.getenv(m.variable); path != "" {
			add(m, filepath.Clean(path), false)
		}
		for n, name := range m.defaults {
			add(m, filepath.Join(d.home, name), n == 0)
			if root := d.onPath(name); root != filepath.Join(d.home, name) {
				add(m, root, false)
			}
			// The sandbox does not get the XDG variables, so it is told the root.
			if rest, ok := strings.CutPrefix(name, ".local/share/"); ok && d.getenv("XDG_DATA_HOME") != "" {
				add(m, filepath.Join(d.getenv("XDG_DATA_HOME"), rest), false)
			}
		}
	}
}

// onPath returns the folder of this name that a PATH entry lies in, or else the
// home folder's. The two differ when HOME was changed after PATH was set.
func (d *finder) onPath(name string) string {
	for _, entry := range filepath.SplitList(d.getenv("PATH")) {
		if parent, _, ok := strings.Cut(entry, "/"+name+"/"); ok && filepath.IsAbs(parent) {
			return filepath.Join(parent, name)
		}
	}
	return filepath.Join(d.home, name)
}

// managed shows the manager whose root holds path, if there is one.
func (d *finder) managed(path, real string) bool {
	i := slices.IndexFunc(d.roots, func(r root) bool { return hostfs.Within(path, r.path) || hostfs.Within(real, r.real) })
	if i >= 0 {
		d.showRoot(d.roots[i])
	}
	return i >= 0
}

// showManager shows the manager with this variable, wherever PATH leads.
func (d *finder) showManager(variable string) {
	if i := slices.IndexFunc(d.roots, func(r root) bool { return r.variable == variable }); i >= 0 {
		d.showRoot(d.roots[i])
	}
}

func (d *finder) showRoot(r root) {
	if !d.first(r.variable, r.real) {
		return
	}
	if r.parts == nil {
		d.show(r.path)
	}
	d.showParts(r.path, r.parts...)
	d.showParts(d.home, r.files...)
	d.hideCredentials(r.real)
	if r.installs != "" {
		for _, dir := range d.expand(r.real, r.installs) {
			d.hideCredentials(dir)
		}
	}
	if !r.usual && d.first("variable", r.variable) {
		d.set.Env = append(d.set.Env, r.variable+"="+r.path)
	}
	d.pass(r.env...)
	if r.variable == "MISE_DATA_DIR" {
		d.miseConfig()
	}
}

// expand lists the folders beneath dir that match a pattern of names and "*".
func (d *finder) expand(dir, pattern string) []string {
	before, after, wild := strings.Cut(pattern, "*")
	dir = filepath.Join(dir, before)
	if !wild {
		return []string{dir}
	}
	var found []string
	for _, e := range d.list(dir) {
		if e.IsDir() {
			found = append(found, d.expand(filepath.Join(dir, e.Name()), after)...)
		}
	}
	return found
}

// miseConfig shows the file from which mise's shims take their versions, unless
// it does more than choose them: its other tables often hold secrets.
func (d *finder) miseConfig() {
	path := filepath.Join(d.home, ".config/mise/config.toml")
	text := d.read(path)
	inTools := false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		inTools = line == "[tools]" || inTools && !strings.HasPrefix(line, "[")
		if line != "" && (!inTools && line[0] != '#' || strings.ContainsAny(line, "{") || strings.Contains(line, "://")) {
			return
		}
	}
	if text != "" {
		d.show(path)
	}
}

// languages adds what a language keeps apart from its programs.
func (d *finder) languages() {
	if d.which("go") {
		d.golang()
	}
	if d.which("cargo") || d.which("rustc") {
		d.rust()
	}
	if d.which("uv") {
		d.showManager("UV_PYTHON_INSTALL_DIR")
		d.uvCache()
	}
	if d.which("npm") {
		d.npm()
	}
	d.preCommit()
	java := d.namedPrefix("JAVA_HOME")
	if maven := d.which("mvn"); d.which("java") || java || maven {
		if cache := filepath.Join(d.home, ".m2/repository"); d.lend(cache) {
			d.lentMaven(cache)
		}
	}
	for _, name := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		if slices.Contains(d.path, filepath.Join(d.getenv(name), "bin")) {
			d.pass(name)
		}
	}
	d.which("node")
	d.which("python3")
}

// which reports whether PATH holds a program, and shows where it leads: even
// one in /usr/bin may be a link to an installation elsewhere.
func (d *finder) which(name string) bool {
	for _, dir := range d.path {
		path := filepath.Join(dir, name)
		if _, ok := d.resolve(path); ok {
			d.program(path)
			return true
		}
	}
	return false
}

// namedPrefix shows the installation that a variable names, and passes it on.
func (d *finder) namedPrefix(variable string) bool {
	dir := d.getenv(variable)
	if dir == "" {
		return false
	}
	bin := filepath.Join(dir, "bin")
	if _, ok := d.showable(bin); !ok {
		return false
	}
	d.binFolder(bin)
	d.pass(variable)
	return true
}

func (d *finder) golang() {
	d.namedPrefix("GOROOT")
	// The file that "go env -w" writes can hold a proxy's password, so it is
	// read here and not shown.
	saved := d.read(cmp.Or(d.getenv("GOENV"), filepath.Join(cmp.Or(d.getenv("XDG_CONFIG_HOME"), filepath.Join(d.home, ".config")), "go/env")))
	setting := func(name string) string { return cmp.Or(d.getenv(name), lookup(saved, name)) }
	usual := filepath.Join(d.home, "go/pkg/mod")
	cache := usual
	if gopath, _, _ := strings.Cut(setting("GOPATH"), ":"); gopath != "" {
		cache = filepath.Join(gopath, "pkg/mod")
	}
	cache = filepath.Clean(cmp.Or(setting("GOMODCACHE"), cache))
	if !d.lend(cache) {
		return
	}
	d.lentGo(cache)
	// These clones keep their remotes' URLs, and builds do not need them.
	d.hide(cache, "cache/vcs")
	if cache != usual {
		d.set.Env = append(d.set.Env, "GOMODCACHE="+cache)
	}
}

func (d *finder) rust() {
	usual := filepath.Join(d.home, ".rustup")
	beside := filepath.Join(filepath.Dir(d.onPath(".cargo")), ".rustup")
	if rustup := filepath.Clean(cmp.Or(d.getenv("RUSTUP_HOME"), beside)); d.show(rustup) {
		if rustup != usual {
			d.set.Env = append(d.set.Env, "RUSTUP_HOME="+rustup)
		}
		d.pass("RUSTUP_TOOLCHAIN")
	}
	usual = filepath.Join(d.home, ".cargo")
	cargo := filepath.Clean(cmp.Or(d.getenv("CARGO_HOME"), usual))
	d.hide(cargo, "credentials.toml", "credentials", "config.toml", "config")
	// Cargo takes a lock in its home, so that must lie in the sandbox's own
	// writable one. Any other is left out, and cargo falls back to ~/.cargo.
	if hostfs.Within(cargo, d.home) && d.lend(filepath.Join(cargo, "registry")) {
		d.lent("cargo", "index.crates.io", "CARGO_HOME")
		if cargo != usual {
			d.pass("CARGO_HOME")
		}
	}
}
