package toolchain

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

var (
	// projectMarks tell someone's work from an installation.
	projectMarks = []string{".git", ".hg", ".svn", ".jj", ".env", "go.mod", "package.json", "Cargo.toml", "pyproject.toml", "setup.py", "Gemfile", "Makefile", "CMakeLists.txt", "pom.xml", "build.gradle", "mix.exs", "composer.json"}

	// prefixParts are what programs need from a prefix that may hold other things too.
	prefixParts = []string{"bin", "sbin", "lib", "lib64", "libexec", "include", "share", "boot"}

	brewParts = []string{"Cellar", "opt", "etc", "Homebrew", "Library"}

	// credentials are the files in an installation that may hold a password or a token.
	credentials = []string{
		".env", ".netrc", ".git-credentials",
		".npmrc", "etc/npmrc", "etc/gemrc",
		"pip.conf", ".pypirc", "uv-receipt.toml", "pipx_metadata.json",
		".condarc", "condarc", "condarc.d", ".mambarc", "conda-meta/state", "pkgs/urls", "pkgs/urls.txt", "pkgs/cache",
	}

	// packaged folders hold thousands of links, nearly all into the system.
	packaged = []string{"/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix/store"}
)

func (d *finder) pathEntry(dir string) {
	real, mode, _ := d.mode(dir)
	if _, ok := d.showable(dir); !ok || !mode.IsDir() {
		return
	}
	if dir == filepath.Join(d.home, ".local/bin") {
		// pip install --user puts scripts here and their packages there.
		lib := filepath.Join(d.home, ".local/lib")
		for _, e := range d.list(lib) {
			if strings.HasPrefix(e.Name(), "python") {
				d.showParts(lib, e.Name())
			}
		}
	}
	if selfContained := d.binFolder(dir); selfContained || hostfs.WithinAny(real, packaged) {
		return
	}
	for _, e := range d.list(dir) {
		if e.Type()&fs.ModeSymlink == 0 {
			continue
		}
		// A link to a neighbour, as all of rustup's are, leads nowhere new.
		if text, _ := os.Readlink(filepath.Join(real, e.Name())); strings.Contains(text, "/") {
			d.program(filepath.Join(dir, e.Name()))
		}
	}
}

// binFolder shows a folder of programs, with the installation that it is part
// of. It reports whether there is one.
func (d *finder) binFolder(dir string) bool {
	real, ok := d.resolve(dir)
	if !ok || !d.show(dir) {
		return false
	}
	if d.installation(dir, real) {
		return true
	}
	if !hostfs.WithinAny(real, system) {
		d.hideCredentials(real)
	}
	return false
}

// program shows what a link to a program leads to: its installation if it has
// one, or else that file alone.
func (d *finder) program(link string) {
	real, mode, ok := d.mode(link)
	if !ok || real == link || !mode.IsRegular() || mode&0o111 == 0 {
		return
	}
	target := real
	// Keep the link's own spelling, which may pass through further links.
	if text, err := os.Readlink(link); err == nil {
		if !filepath.IsAbs(text) {
			folder, _ := d.resolve(filepath.Dir(link))
			text = filepath.Join(folder, text)
		}
		if again, _ := d.resolve(filepath.Clean(text)); again == real {
			target = filepath.Clean(text)
		}
	}
	if !d.show(target) {
		return
	}
	// A virtual environment's python is itself a link, so both ends count.
	if dir, ok := d.resolve(filepath.Dir(target)); ok {
		d.installation(filepath.Dir(target), dir)
	}
	d.installation(filepath.Dir(real), filepath.Dir(real))
}

// installation shows the installation that holds the folder dir, whose real
// path is real, and reports whether it recognised one.
func (d *finder) installation(dir, real string) bool {
	if d.managed(dir, real) {
		// A manager's virtual environments may rest on a Python outside it.
		d.virtualEnv(filepath.Dir(real))
		return true
	}
	if hostfs.WithinAny(real, system) {
		return false
	}
	if d.first("folder", real) {
		d.done["installation:"+real] = d.recognise(real)
	}
	found := d.done["installation:"+real]
	// Programs find their libraries from the name they were called by.
	if parent, _ := d.resolve(filepath.Dir(dir)); found && dir != real && slices.Contains(d.set.Dirs, parent) {
		d.show(filepath.Dir(dir))
	}
	return found
}

func (d *finder) recognise(dir string) bool {
	if prefix, _, ok := strings.Cut(dir, "/Cellar/"); ok {
		return d.homebrew(prefix)
	}
	if prefix, _, ok := strings.Cut(dir+"/", "/lib/node_modules/"); ok && !d.inProject(prefix) {
		return d.show(prefix + "/lib/node_modules")
	}
	prefix := filepath.Dir(dir)
	if prefix == "/opt" {
		prefix = dir
	} else if base := filepath.Base(dir); base != "bin" && base != "sbin" && base != "condabin" {
		return false
	}
	if _, ok := d.showable(prefix); !ok {
		return false
	}
	switch {
	case d.virtualEnv(prefix):
		return true
	case d.has(prefix, "Cellar"):
		return d.homebrew(prefix)
	case d.has(prefix, "conda-meta"):
		return d.conda(prefix)
	case d.has(prefix, "VERSION") && d.has(prefix, "pkg/tool"), // Go
		d.has(prefix, "release") && d.has(prefix, "lib/modules"), // a JDK
		d.has(prefix, "release") && d.has(prefix, "jre/lib"),
		d.has(prefix, "bin/m2.conf"): // Maven
		return !d.has(prefix, ".git") && d.showWhole(prefix)
	case d.inProject(prefix):
		return false
	case filepath.Dir(prefix) == "/opt":
		return d.showWhole(prefix)
	case d.has(prefix, "lib") || d.has(prefix, "lib64") || d.has(prefix, "libexec") || d.has(prefix, "share"):
		d.showParts(prefix, prefixParts...)
		// Such a prefix is often kept by hand, so its links are still followed.
		return false
	}
	return false
}

func (d *finder) showWhole(prefix string) bool {
	d.hideCredentials(prefix)
	return d.show(prefix)
}

// inProject reports whether dir is a project or lies in a checkout. A home
// folder that is kept in git does not count.
func (d *finder) inProject(dir string) bool {
	if slices.ContainsFunc(d.list(dir), func(e fs.DirEntry) bool { return slices.Contains(projectMarks, e.Name()) }) {
		return true
	}
	for up := filepath.Dir(dir); ; up = filepath.Dir(up) {
		if _, ok := d.showable(up); !ok {
			return false
		}
		if d.has(up, ".git") {
			return true
		}
	}
}

// virtualEnv shows a Python virtual environment and the Python that it rests on.
func (d *finder) virtualEnv(prefix string) bool {
	config := filepath.Join(prefix, "pyvenv.cfg")
	if _, ok := d.resolve(config); !ok {
		return false
	}
	if !d.first("venv", prefix) {
		return true
	}
	// Only the parts: "python -m venv ." makes one of a whole project.
	d.showParts(prefix, "pyvenv.cfg", "bin", "lib", "lib64", "include", "share")
	if base := filepath.Clean(lookup(d.read(config), "home")); filepath.IsAbs(base) {
		d.program(filepath.Join(prefix, "bin/python"))
		if d.has(base, "python3") || d.has(base, "python") {
			d.binFolder(base)
		}
	}
	return true
}

// homebrew leaves out var, where services keep their data.
func (d *finder) homebrew(prefix string) bool {
	if _, ok := d.showable(prefix); !ok {
		return false
	}
	d.showParts(prefix, slices.Concat(prefixParts, brewParts)...)
	d.hideCredentials(prefix)
	d.hide(prefix, "etc/homebrew/brew.env")
	return true
}

func (d *finder) conda(prefix string) bool {
	for _, env := range d.expand(prefix, "envs/*") {
		d.hideCredentials(env)
	}
	return d.showWhole(prefix)
}

func (d *finder) hideCredentials(dir string) { d.hide(dir, credentials...) }
