//go:build linux

package sandbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// needsOnHost skips a test unless a command works outside the sandbox. Finding
// the program is not enough, since a version manager's shim may lead nowhere.
func needsOnHost(t *testing.T, script string) {
	t.Helper()
	if out, err := exec.Command("bash", "-c", script).CombinedOutput(); err != nil {
		t.Skipf("%s does not work on this host: %v\n%s", script, err, out)
	}
}

func forBuilds(dir string) policy.Policy { return policy.ForTools(dir).WithTimeout(5 * time.Minute) }

func TestToolchainsWorkWithNoFlags(t *testing.T) {
	tcp := " tcp"
	if declared(t, "loopback") {
		tcp = ""
	}
	for _, c := range []struct {
		name, needs  string
		files        map[string]string
		script, want string
		// makes lists what the tool itself adds to the workspace.
		makes []string
		// cached succeeds in a later sandbox if the first one's work was kept.
		cached string
	}{
		{name: "mktemp", needs: "true", script: `f=$(mktemp) && d=$(mktemp -d) && echo ok > $f && mv $f $d/x && cat $d/x`, want: "ok"},
		{name: "multiprocessing", needs: "python3 -V", script: "python3 main.py", want: "[4, 5] 1",
			files: map[string]string{"main.py": `
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
        print(pool.map(abs, [-4, -5]), manager.dict(a=1)["a"])
`}},
		// The thread wakes the loop through a socket pair; without one this hangs.
		{name: "asyncio", needs: "python3 -V", want: "ok",
			script: `timeout 60 python3 -c 'import asyncio, time; t = time.monotonic(); asyncio.run(asyncio.to_thread(time.sleep, .5)); t = time.monotonic() - t; print("ok" if t < 30 else t)'`},
		{name: "venv", needs: "python3 -c 'import venv, ensurepip'", want: "True", makes: []string{".venv"},
			script: `python3 -m venv .venv && .venv/bin/python -c 'import pip, sys; print(sys.prefix.endswith(".venv"))'`},
		{name: "uv", needs: "uv -V && python3 -V", script: "uv run -q main.py", want: "ok",
			makes: []string{".venv", "uv.lock"}, cached: `test -e "$(uv cache dir)/CACHEDIR.TAG"`,
			files: map[string]string{"pyproject.toml": "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\n", "main.py": "print('ok')"}},
		{name: "node", needs: "node -v", script: "node main.js" + tcp, want: "child\nunix" + strings.ReplaceAll(tcp, " ", "\n"),
			files: map[string]string{"main.js": `
const net = require("net");
const echo = (text, ...address) => new Promise(done => {
  const server = net.createServer(c => c.end(text)).listen(...address, () => {
    const at = server.address();
    net.connect(at.port ? {port: at.port, host: at.address} : at).on("data", d => { console.log("" + d); server.close(done); });
  });
});
process.stdout.write(require("child_process").execSync("echo child"));
echo("unix", require("os").tmpdir() + "/s").then(() => process.argv[2] && echo("tcp", 0, "127.0.0.1"));
`}},
		{name: "npm", needs: "npm -v", script: "npm run -s hello", want: "ok",
			files: map[string]string{"package.json": `{"scripts": {"hello": "echo ok"}}`}},
		{name: "cargo", needs: "cargo -V && cc --version", script: "cargo build -q && target/debug/app", want: "ok",
			makes: []string{"Cargo.lock", "target"}, cached: "cargo build -v 2>&1 | grep Fresh",
			files: map[string]string{"Cargo.toml": "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'\n", "src/main.rs": `fn main() { println!("ok") }`}},
		{name: "javac", needs: "javac -version", script: "javac Main.java && java Main", want: "ok", makes: []string{"Main.class"},
			files: map[string]string{"Main.java": `class Main { public static void main(String[] a) { System.out.println("ok"); } }`}},
		{name: "make", needs: "make -v && gcc -v", script: "make -s -j2 CC=gcc app && ./app", want: "ok",
			makes: []string{"app", "app.o"}, cached: "make -q app",
			files: map[string]string{"Makefile": "app: app.o\n", "app.c": "#include <stdio.h>\nint main(void) { puts(\"ok\"); }\n"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			needsOnHost(t, c.needs)
			dir, state, expected := t.TempDir(), sandbox.WithState(t.TempDir()), c.makes
			for name, content := range c.files {
				put(t, dir, name, content)
				top, _, _ := strings.Cut(name, "/")
				expected = append(expected, top)
			}
			prints(t, start(t, forBuilds(dir), state), c.script, c.want)
			if c.cached != "" {
				succeeds(t, start(t, forBuilds(dir), state), c.cached)
			}
			entries, err := os.ReadDir(dir)
			must(t, err)
			for _, entry := range entries {
				if !slices.Contains(expected, entry.Name()) {
					t.Errorf("%s was left in the workspace", entry.Name())
				}
			}
		})
	}
}

func TestToolchainGoCacheLasts(t *testing.T) {
	needsOnHost(t, "go version && git version")
	dir, state := t.TempDir(), sandbox.WithState(t.TempDir())
	put(t, dir, "go.mod", "module app\n\ngo 1.18\n")
	put(t, dir, "main.go", "package main\n\nfunc main() { println(\"ok\") }\n")
	succeeds(t, start(t, forBuilds(dir)), "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm first")

	// With -v, go names each package that it has to compile.
	const build = "app=$(mktemp -d)/app && go build -v -o $app . && $app"
	if out := succeeds(t, start(t, forBuilds(dir), state), build); !strings.Contains(out, "runtime") {
		t.Errorf("the first build printed %q", out)
	}
	prints(t, start(t, forBuilds(dir), state), build, "ok")
	wantClean(t, dir)
}

// Mitten's own dependencies are in the host's module cache, or this test would not have compiled.
func TestToolchainGoBuildsFromTheHostsModuleCache(t *testing.T) {
	needsOnHost(t, "go version")
	module, err := filepath.Abs("..")
	must(t, err)
	if _, err := os.Stat(module + "/go.mod"); err != nil {
		t.Skip("the test is running outside its module")
	}
	needsOnHost(t, "GOPROXY=off go list golang.org/x/sys/unix")
	box := start(t, forBuilds(t.TempDir()).AllowRead(module))
	succeeds(t, box, "cd "+module+" && go list golang.org/x/sys/unix")

	// A cache of the test's own shows that one is lent read-only.
	cache := t.TempDir()
	must(t, os.Chmod(cache, 0o777))
	canary := put(t, cache, "canary", "lent")
	t.Setenv("GOMODCACHE", cache)
	box = start(t, forBuilds(t.TempDir()))
	prints(t, box, "cat "+canary, "lent")
	fails(t, box, "touch "+cache+"/x", "Read-only file system")
}

func TestToolchainCredentialsStayOut(t *testing.T) {
	home := t.TempDir()
	const node = ".nvm/versions/node/v22"
	for _, program := range []string{node + "/bin/fake-node", ".cargo/bin/cargo", "apps/v1/tool"} {
		must(t, os.Chmod(put(t, home, program, "#!/bin/sh\necho ran\n"), 0o755))
	}
	must(t, os.MkdirAll(home+"/.local/bin", 0o755))
	must(t, os.Symlink("v1", home+"/apps/current"))
	must(t, os.Symlink("../../apps/current/tool", home+"/.local/bin/fake-tool"))
	secrets := []string{node + "/etc/npmrc", ".npmrc", ".cargo/credentials.toml", ".local/share/keyrings/login", "apps/v1/token"}
	for _, name := range secrets {
		put(t, home, name, "CANARY")
	}
	t.Setenv("HOME", home)
	t.Setenv("PATH", strings.Join([]string{home + "/" + node + "/bin", home + "/.cargo/bin", home + "/.local/bin", home, "/usr/bin", "/bin"}, ":"))

	p := policy.ForTools(t.TempDir())
	box := start(t, p, sandbox.WithState(t.TempDir()))
	prints(t, box, "fake-node && cargo && fake-tool", "ran\nran\nran")
	prints(t, box, "grep -rs CANARY ~; touch ~/.cargo/lock ~/.local/new && echo private", "private")
	wantAbsent(t, home+"/.cargo/lock")
	fails(t, box, "touch ~/.cargo/bin/new", "Read-only file system")
	fails(t, box, "cat ~/"+secrets[0], "Permission denied")
	prints(t, start(t, p.AllowRead(home+"/.npmrc")), "cat ~/.npmrc", "CANARY")
}

func TestToolchainPlantedLinkGainsNothing(t *testing.T) {
	outside, dir := t.TempDir(), t.TempDir()
	canary := put(t, outside, "canary", "CANARY")
	path := os.Getenv("PATH")
	t.Setenv("PATH", outside+":"+path)
	prints(t, start(t, policy.ForTools(dir)), "cat "+canary, "CANARY")

	t.Setenv("PATH", dir+"/bin:"+dir+"/.venv/bin:"+path)
	put(t, dir, "data/file", "")
	p := policy.ForTools(dir).AllowWrite("data")
	succeeds(t, start(t, policy.ForTools(dir)), "rm -r data && ln -s "+outside+" data && ln -s "+outside+" bin && mkdir -p .venv/bin && echo home = "+outside+" > .venv/pyvenv.cfg")
	put(t, outside, "python3", "")
	fails(t, start(t, p), "cat "+canary, "No such file")
}
