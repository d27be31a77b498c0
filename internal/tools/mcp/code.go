package mcp

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/hostfs"
)

// program is where a server's code lies on the host.
type program struct {
	// image is where the rest lies, with its path made absolute, or "" for the host.
	image string
	// args is the command with the paths of its code made absolute.
	args []string
	cwd  string
	// code is readable by the server and read-only in every sandbox. It never
	// holds a project's whole folder, which may be someone's workspace.
	code []string
	// onPath is only protected: PATH, or a grant, already shows what may be believed of it.
	onPath []string
	// roots are whole packages, shown when they lie apart from the workspace.
	roots []string
	// linked is the code behind a link at args[0], shown unless a sandbox may have made that link.
	linked []string
}

const (
	scriptEndings = ".py .pyz .js .mjs .cjs .ts .mts .cts .rb .sh .bash .pl .php .lua .jar"
	interpreters  = "python pypy node ruby sh bash perl php lua"
	manifests     = "package.json pyproject.toml setup.py Gemfile deno.json"
	codeFolders   = "src lib dist build out bin"
	dependencies  = "node_modules .venv venv vendor uv.lock package-lock.json Gemfile.lock tsconfig.json .npmrc uv.toml"
	// maxCode bounds the search for imports, since each path is granted and protected by itself.
	maxCode = 100
)

func among(word, list string) bool { return slices.Contains(strings.Fields(list), word) }

// locate finds a server's code. Arguments that name data get no grant.
func locate(host *hostfs.Reader, s server) program {
	base, _ := filepath.Abs(filepath.Dir(s.Source))
	if s.Image != "" {
		return locateInImage(host, s, base)
	}
	p := program{args: slices.Concat([]string{s.Command}, s.Args)}
	if s.Cwd != "" {
		p.cwd = hostfs.Anchor(base, s.Cwd)
	}
	dir := cmp.Or(p.cwd, base)
	if strings.Contains(s.Command, "/") {
		if p.args[0] = hostfs.Anchor(dir, s.Command); !host.Exists(p.args[0]) && host.Exists(hostfs.Anchor(base, s.Command)) {
			p.args[0] = hostfs.Anchor(base, s.Command)
		}
		p.addProgram(host, p.args[0])
		if target, err := filepath.EvalSymlinks(p.args[0]); err == nil && target != p.args[0] {
			var behind program
			behind.addProgram(host, target)
			p.linked = outermost(behind.code)
		}
	} else if found, err := exec.LookPath(s.Command); err == nil {
		var behind program
		behind.addProgram(host, found)
		p.onPath = outermost(behind.code)
	}
	name := strings.TrimRight(filepath.Base(s.Command), "0123456789.")
	if among(name, "uv npm pnpm yarn poetry bundle") && p.cwd != "" {
		p.addPackage(host, p.cwd)
	}
	packages, _ := s.packages()
	for i := 1; i < len(p.args); i++ {
		arg, before := p.args[i], p.args[i-1]
		file := hostfs.Anchor(dir, arg)
		switch {
		case strings.HasPrefix(arg, "-"):
		case before == "-m":
			module, _, _ := strings.Cut(arg, ".")
			p.addImport(host, filepath.Join(dir, module))
			p.addImport(host, filepath.Join(dir, "src", module))
		case isPackage(host, file) && among(name, "uv npm pnpm poetry") && among(before, "--directory --project --prefix"):
			p.addPackage(host, file)
			p.args[i] = file
			if before != "--project" {
				dir = file
			}
		case isPackage(host, file) && (i == 1 && name == "node" || isLocal(arg) && slices.Contains(packages, arg)):
			p.addPackage(host, file)
			p.args[i] = file
		case slices.Contains(packages, arg): // a package may be called chart.js
		case among(filepath.Ext(arg), scriptEndings) && (host.IsFile(file) || !host.Exists(file) && !strings.ContainsAny(arg, " :@=\n")),
			i == 1 && among(name, interpreters) && host.IsFile(file):
			// A script that is missing now is one that a sandbox must not supply.
			p.addScript(host, file)
			p.args[i] = file
		}
	}
	p.code = outermost(p.code)
	return p
}

// addProgram adds an executable, and the interpreter that its first line names.
func (p *program) addProgram(host *hostfs.Reader, file string) {
	if slices.Contains(p.code, file) {
		return
	}
	if words := host.Interpreter(file); len(words) > 0 {
		p.addScript(host, file)
		if filepath.IsAbs(words[0]) {
			p.addProgram(host, words[0])
		}
	}
	p.code = append(p.code, file)
	prefix := filepath.Dir(filepath.Dir(file))
	if !host.IsFile(filepath.Join(prefix, "pyvenv.cfg")) {
		p.addPython(host, file)
		return
	}
	p.code = append(p.code, prefix)
	if python, err := filepath.EvalSymlinks(filepath.Join(prefix, "bin", "python")); err == nil {
		p.addPython(host, python)
	}
}

// addPython adds an installation of Python, if file is the interpreter of one.
func (p *program) addPython(host *hostfs.Reader, file string) {
	lib := filepath.Join(filepath.Dir(filepath.Dir(file)), "lib")
	standard := func(e os.DirEntry) bool {
		return strings.HasPrefix(e.Name(), "python3") && host.Exists(filepath.Join(lib, e.Name(), "os.py"))
	}
	if strings.HasPrefix(filepath.Base(file), "python") && !hostfs.Within(file, "/usr") && slices.ContainsFunc(host.ReadDir(lib), standard) {
		p.code = append(p.code, file, lib)
	}
}

var importLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^[ \t]*(?:from|import)[ \t]+\.?(\w+)|(?:from|import|require)[ (]*['"](\.\.?/[^'"\n]+)['"]|require_relative[ (]*['"]([^'"\n]+)['"]`)
})

// addScript adds a script, the files beside it that it imports, and its package.
func (p *program) addScript(host *hostfs.Reader, file string) {
	if slices.Contains(p.code, file) || len(p.code) > maxCode {
		return
	}
	p.code = append(p.code, file)
	if before, _, installed := strings.Cut(file, "/node_modules/"); installed {
		p.code = append(p.code, before+"/node_modules")
		return
	}
	dir := filepath.Dir(file)
	for _, match := range importLine().FindAllStringSubmatch(string(host.ReadStart(file, 1<<20)), -1) {
		p.addImport(host, filepath.Join(dir, cmp.Or(match[1:]...)))
	}
	for dir != "/" && host.IsFile(filepath.Join(dir, "__init__.py")) {
		p.code, dir = append(p.code, dir), filepath.Dir(dir)
	}
	for range 3 {
		if isPackage(host, dir) || !among(filepath.Base(dir), codeFolders) {
			break
		}
		dir = filepath.Dir(dir)
	}
	p.addPackage(host, dir)
	// Node looks for packages in every folder above.
	for ; dir != "/" && among(filepath.Ext(file), ".js .mjs .cjs .ts .mts .cts"); dir = filepath.Dir(dir) {
		if modules := filepath.Join(dir, "node_modules"); host.Exists(modules) {
			p.code = append(p.code, modules)
		}
	}
}

// addImport adds what a module's path, with or without its ending, stands for.
func (p *program) addImport(host *hostfs.Reader, module string) {
	if host.IsFile(filepath.Join(module, "__init__.py")) || host.IsFile(filepath.Join(module, "__main__.py")) {
		p.code = append(p.code, module)
	}
	for _, ending := range []string{"", ".py", ".js", ".ts", ".rb", "/index.js"} {
		if file := module + ending; among(filepath.Ext(file), scriptEndings+" .json") && host.IsFile(file) {
			p.addScript(host, file)
		}
	}
}

// addPackage adds the parts of a package that hold its code and dependencies.
func (p *program) addPackage(host *hostfs.Reader, dir string) {
	if home, _ := os.UserHomeDir(); !isPackage(host, dir) || dir == home || dir == "/" {
		return
	}
	p.roots = append(p.roots, dir)
	for part := range strings.FieldsSeq(manifests + " " + codeFolders + " " + dependencies + " index.js") {
		if file := filepath.Join(dir, part); host.Exists(file) {
			p.code = append(p.code, file)
		}
	}
	if python := filepath.Join(dir, ".venv", "bin", "python"); host.Exists(python) {
		p.addProgram(host, python)
	}
}

// readable lists what the server is shown. writable holds the workspace and all else that the session may write.
func (p program) readable(host *hostfs.Reader, writable []string) []string {
	paths := slices.Clone(p.code)
	if p.cwd != "" {
		paths = append(paths, p.cwd)
	}
	for _, root := range p.roots {
		if !slices.ContainsFunc(writable, func(dir string) bool { return hostfs.Within(dir, root) || hostfs.Within(root, dir) }) {
			paths = append(paths, root)
		}
	}
	if !hostfs.WithinAny(p.args[0], writable) {
		paths = append(paths, p.linked...)
	}
	// The system is the policy's to show.
	return outermost(slices.DeleteFunc(paths, func(path string) bool {
		return !host.Exists(path) || hostfs.Within(path, "/usr/bin") || hostfs.Within(path, "/bin")
	}))
}

// outermost drops the paths that lie within another.
func outermost(paths []string) []string {
	var kept []string
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if !hostfs.WithinAny(path, kept) {
			kept = append(kept, path)
		}
	}
	return kept
}

func isPackage(host *hostfs.Reader, dir string) bool {
	return slices.ContainsFunc(strings.Fields(manifests), func(name string) bool { return host.IsFile(filepath.Join(dir, name)) })
}
