//go:build unix

package toolchain

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/hostfs"
)

// A layout describes a fake home folder in words separated by spaces. A file is
// "name" or "name=content", and a link is "name>target". "~" is the home folder.
type layout struct {
	name    string
	env     string // the host's environment
	needs   string // files that must be readable in the sandbox
	secrets string // files that must not be
	links   string
	wantEnv string
}

// alwaysSecret is in every fake home.
const alwaysSecret = ".ssh/id_ed25519 .netrc .npmrc .condarc .config/gh/hosts.yml .local/share/keyrings/login .local/share/uv/credentials/credentials.toml .cargo/credentials.toml .m2/settings.xml notes.txt"

var layouts = []layout{
	{name: "pyenv", env: "PATH=~/.pyenv/shims PYENV_VERSION=3.12 TOKEN=x", wantEnv: "PYENV_VERSION=3.12",
		needs: ".pyenv/shims/python .pyenv/libexec/pyenv .pyenv/versions/3.12/lib/os.py .python-version", secrets: ".pyenv/versions/3.12/pip.conf"},
	{name: "pyenv elsewhere", env: "PATH=~/py/shims PYENV_ROOT=~/py", wantEnv: "PYENV_ROOT=~/py", needs: "py/shims/python py/versions/3/bin/python"},
	{name: "pyenv in another home", env: "PATH=~/old/.pyenv/shims", wantEnv: "PYENV_ROOT=~/old/.pyenv", needs: "old/.pyenv/shims/python old/.pyenv/libexec/pyenv"},
	{name: "a root that is the home folder", env: "PATH=~/shims PYENV_ROOT=~", needs: "shims/python"},
	{name: "a manager that is not on PATH", env: "PATH=~/bin", needs: "bin/x", secrets: ".pyenv/shims/python .rustup/settings.toml go/pkg/mod/m .m2/repository/j"},
	{name: "rbenv", env: "PATH=~/.rbenv/shims", needs: ".rbenv/shims/ruby .rbenv/versions/3/bin/ruby"},
	{name: "nvm", env: "PATH=~/.nvm/versions/node/v22/bin",
		needs: ".nvm/versions/node/v22/bin/node .nvm/versions/node/v22/lib/node_modules/npm/x", secrets: ".nvm/versions/node/v22/etc/npmrc .nvm/versions/node/v20/etc/npmrc"},
	{name: "fnm", env: "PATH=~/.local/state/fnm_multishells/1/bin", links: ".local/state/fnm_multishells/1>~/.local/share/fnm/node-versions/v22/installation",
		needs: ".local/share/fnm/node-versions/v22/installation/bin/node .local/share/fnm/node-versions/v22/installation/lib/x", secrets: ".local/share/fnm/node-versions/v22/installation/etc/npmrc"},
	{name: "volta", env: "PATH=~/.volta/bin", needs: ".volta/bin/node .volta/tools/image/node/22/bin/node"},
	{name: "asdf", env: "PATH=~/.asdf/shims", needs: ".asdf/shims/node .asdf/installs/nodejs/22/bin/node .tool-versions", secrets: ".asdf/installs/nodejs/22/etc/npmrc"},
	{name: "mise", env: "PATH=~/.local/share/mise/shims", needs: ".local/share/mise/shims/go .local/share/mise/installs/go/1/bin/go .config/mise/config.toml=[tools]\\ngo='1'"},
	{name: "mise with secrets", env: "PATH=~/data/mise/shims XDG_DATA_HOME=~/data", wantEnv: "MISE_DATA_DIR=~/data/mise",
		needs: "data/mise/shims/go", secrets: "data/other .config/mise/config.toml=[tools]\\ngo='1'\\n[env]\\nKEY='x'"},
	{name: "rust", env: "PATH=~/.cargo/bin", needs: ".cargo/bin/cargo .cargo/registry/cache/c .rustup/toolchains/stable/bin/rustc", secrets: ".cargo/config.toml .cargo/git/db/x/FETCH_HEAD"},
	{name: "rust elsewhere", env: "PATH=~/c/bin CARGO_HOME=~/c RUSTUP_HOME=~/r", wantEnv: "CARGO_HOME=~/c RUSTUP_HOME=~/r",
		needs: "c/bin/cargo c/registry/x r/settings.toml", secrets: "c/credentials.toml"},
	{name: "uv", env: "PATH=~/.local/bin", links: ".local/bin/ruff>~/.local/share/uv/tools/ruff/bin/ruff",
		needs:   ".local/bin/uv .local/share/uv/python/cpython/lib/os.py .local/share/uv/tools/ruff/pyvenv.cfg .local/share/uv/tools/ruff/bin/ruff .local/share/uv/tools/ruff/lib/x .local/lib/python3.12/site-packages/x",
		secrets: ".local/share/uv/tools/ruff/uv-receipt.toml .local/lib/other/x"},
	{name: "pipx on pyenv", env: "PATH=~/.local/bin", links: ".local/bin/black>../pipx/venvs/black/bin/black",
		needs:   ".local/pipx/venvs/black/bin/black .local/pipx/venvs/black/pyvenv.cfg=home=~/.pyenv/versions/3/bin .pyenv/versions/3/bin/python .pyenv/versions/3/lib/os.py",
		secrets: ".local/pipx/venvs/black/pipx_metadata.json"},
	{name: "a project that is its own virtual environment", env: "PATH=~/app/bin VIRTUAL_ENV=~/app", wantEnv: "VIRTUAL_ENV=~/app",
		needs: "app/bin/python app/lib/x app/pyvenv.cfg=home=~/py/bin py/bin/python3 py/lib/os.py", secrets: "app/main.py app/.env app/pip.conf"},
	{name: "a virtual environment whose base is no Python", env: "PATH=~/v/bin", needs: "v/bin/python v/pyvenv.cfg=home=~/docs", secrets: "docs/x"},
	{name: "conda", env: "PATH=~/conda/condabin", needs: "conda/condabin/conda conda/conda-meta/history conda/envs/a/bin/python conda/ssl/cert.pem",
		secrets: "conda/.condarc conda/envs/a/.condarc conda/envs/a/conda-meta/state conda/pkgs/urls.txt"},
	{name: "go", env: "PATH=~/sdk/go/bin:~/go/bin", needs: "sdk/go/bin/go sdk/go/VERSION sdk/go/pkg/tool/x sdk/go/src/fmt/x go/bin/gopls go/pkg/mod/m",
		secrets: "go/src/private/x go/pkg/mod/cache/vcs/a/config .config/go/env"},
	{name: "go env -w", env: "PATH=~/bin", wantEnv: "GOMODCACHE=~/mods", needs: "bin/go mods/m", secrets: ".config/go/env=GOPROXY=secret\\nGOMODCACHE=~/mods"},
	{name: "a module cache that is the home folder", env: "PATH=~/bin GOMODCACHE=~", needs: "bin/go"},
	{name: "sdkman", env: "PATH=~/.sdkman/candidates/java/current/bin", links: ".sdkman/candidates/java/current>21",
		needs: ".sdkman/candidates/java/21/bin/java .sdkman/candidates/java/21/conf/x .m2/repository/j", secrets: ".sdkman/etc/config"},
	{name: "JAVA_HOME", env: "JAVA_HOME=~/jdk", wantEnv: "JAVA_HOME=~/jdk", needs: "jdk/bin/java jdk/release jdk/lib/modules jdk/conf/x"},
	{name: "bun and deno", env: "PATH=~/.bun/bin:~/.deno/bin", needs: ".bun/bin/bun .bun/install/global/x .deno/bin/deno", secrets: ".bun/install/cache/x .deno/auth"},
	{name: "homebrew", env: "PATH=~/brew/bin", links: "brew/bin/jq>../Cellar/jq/1/bin/jq brew/opt/jq>../Cellar/jq/1",
		needs: "brew/Cellar/jq/1/bin/jq brew/Cellar/onig/1/lib/x brew/etc/openssl/cert.pem", secrets: "brew/var/postgres/data brew/etc/npmrc"},
	{name: "npm's global prefix", env: "PATH=~/.local/bin", links: ".local/bin/tsc>../lib/node_modules/typescript/bin/tsc",
		needs: ".local/lib/node_modules/typescript/bin/tsc .local/lib/node_modules/typescript/lib/x"},
	{name: "an install prefix", env: "PATH=~/tool/bin", needs: "tool/bin/x tool/lib/x tool/share/x", secrets: "tool/etc/password tool/var/data"},
	{name: "a project", env: "PATH=~/app/bin", needs: "app/bin/x", secrets: "app/Gemfile app/lib/x app/bin/.env"},
	{name: "a folder in a checkout", env: "PATH=~/mono/tools/bin", needs: "mono/tools/bin/x", secrets: "mono/.git/config mono/tools/lib/x"},
	{name: "links in ~/bin", env: "PATH=~/bin", links: "bin/a>~/app/run bin/key>~/.ssh/id_ed25519 bin/all>~ bin/docs>~/docs bin/loop>loop bin/gone>missing",
		needs: "app/run", secrets: "app/other docs/x lib/x"},
	{name: "entries that are too broad", env: "PATH=~:~/:~/..:/:/tmp:~/.local:~/.local/share:~/.config:~/.cargo:~/.ssh:~/me:~/notes.txt", links: "me>~"},
	{name: "relative and empty entries", env: "PATH=:.:bin:./bin::", secrets: "bin/x"},
	{name: "entries through the workspace", env: "PATH=~/ws/bin:~/ws/.venv/bin:~/bin RUSTUP_HOME=~/ws/bin", links: "ws/bin>~/docs bin/x>~/ws/bin/x",
		needs: "bin/cargo", secrets: "docs/x docs/python ws/.venv/bin/python ws/.venv/pyvenv.cfg=home=~/docs"},
}

func TestLayouts(t *testing.T) {
	for _, l := range layouts {
		t.Run(l.name, func(t *testing.T) {
			top, err := filepath.EvalSymlinks(t.TempDir())
			must(t, err)
			home := top + "/home"
			words := func(text string) []string { return strings.Fields(strings.ReplaceAll(text, "~", home)) }
			needs, secrets := create(t, home, words(l.needs)), create(t, home, words(l.secrets+" "+alwaysSecret))
			for _, word := range words(l.links) {
				name, target, _ := strings.Cut(word, ">")
				must(t, os.MkdirAll(filepath.Dir(home+"/"+name), 0o755))
				must(t, os.Symlink(target, home+"/"+name))
			}
			t.Chdir(home)
			getenv := func(name string) string { return lookup(strings.Join(words(l.env), "\n"), name) }

			set := Discover(new(hostfs.Reader), home, getenv, resolverAvoiding(home+"/ws"))
			for _, path := range needs {
				if !readable(t, set, path) {
					t.Errorf("%s is not shown: %+v", path, set)
				}
			}
			for _, path := range secrets {
				if readable(t, set, path) {
					t.Errorf("%s is shown: %+v", path, set)
				}
			}
			if !slices.Equal(set.Env, words(l.wantEnv)) {
				t.Errorf("Env = %q, want %q", set.Env, words(l.wantEnv))
			}
		})
	}
}

func TestLinksKeepTheirSpelling(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	create(t, home, []string{"apps/v1/run", "store/bin/x"})
	must(t, os.Symlink("v1", home+"/apps/current"))
	must(t, os.Symlink("store", home+"/.profile.d"))
	must(t, os.Symlink(home+"/apps/current/run", home+"/store/bin/run"))
	getenv := func(name string) string { return lookup("PATH="+home+"/.profile.d/bin", name) }
	set := Discover(new(hostfs.Reader), home, getenv, resolverAvoiding(home+"/ws"))
	if want := []string{home + "/.profile.d/bin", home + "/apps/current/run"}; !slices.Equal(set.Dirs, want) {
		t.Errorf("Dirs = %q, want %q", set.Dirs, want)
	}
}

func BenchmarkDiscover(b *testing.B) {
	for b.Loop() {
		Discover(new(hostfs.Reader), os.Getenv("HOME"), os.Getenv, func(path string) (string, bool) {
			real, err := filepath.EvalSymlinks(path)
			return real, err == nil
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create makes executable files, so that none is passed over for its mode.
func create(t *testing.T, home string, words []string) (paths []string) {
	for _, word := range words {
		name, content, _ := strings.Cut(word, "=")
		path := filepath.Join(home, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(strings.ReplaceAll(content, `\n`, "\n")), 0o755))
		paths = append(paths, path)
	}
	return paths
}

// resolverAvoiding fails for a path that enters the workspace at any point.
func resolverAvoiding(workspace string) func(string) (string, bool) {
	return func(path string) (string, bool) {
		real := "/"
		for steps := 0; path != ""; steps++ {
			var name string
			name, path, _ = strings.Cut(path, "/")
			next := filepath.Join(real, name)
			info := new(hostfs.Reader).Lstat(next)
			if info == nil || hostfs.Within(next, workspace) || steps > 200 {
				return "", false
			}
			if info.Mode()&fs.ModeSymlink == 0 {
				real = next
				continue
			}
			target, _ := os.Readlink(next)
			if path = target + "/" + path; filepath.IsAbs(target) {
				real = "/"
			}
		}
		return real, true
	}
}

func readable(t *testing.T, set Set, path string) bool {
	return !hostfs.WithinAny(path, set.Hidden) && slices.ContainsFunc(slices.Concat(set.Dirs, set.Caches), func(dir string) bool {
		real, err := filepath.EvalSymlinks(dir)
		must(t, err)
		return hostfs.Within(path, real)
	})
}
