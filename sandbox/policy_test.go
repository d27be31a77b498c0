//go:build linux

package sandbox_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// saveByRename replaces a file as editors do.
func saveByRename(t *testing.T, file, content string) {
	t.Helper()
	must(t, os.Rename(put(t, filepath.Dir(file), "unsaved", content), file))
}

func TestZeroPolicyAllowsNothing(t *testing.T) {
	if err := start(t, policy.Policy{}).Command(t.Context(), "/bin/true").Run(); !errors.Is(err, fs.ErrNotExist) &&
		(!declared(t, "host's paths") || !errors.Is(err, fs.ErrPermission)) {
		t.Errorf("got %v", err)
	}
	must(t, start(t, policy.Policy{}.AllowRead("/usr", "/lib", "/lib64")).Command(t.Context(), "true").Run())
}

func TestReadAndWritePaths(t *testing.T) {
	dir, base := t.TempDir(), policy.ForTools(t.TempDir())
	file := put(t, dir, "sub/file", "canary")
	fails(t, start(t, base), "cat "+file, "No such file")

	reader := start(t, base.AllowRead(dir))
	prints(t, reader, "cat "+file, "canary")
	for _, change := range []string{"echo x >>", "rm "} {
		fails(t, reader, change+file, "Read-only file system")
	}
	cannotTouch(t, reader, "chmod 777 "+file, file)
	cannotTouch(t, reader, "touch "+file, file)
	for _, granted := range []string{dir, file} {
		succeeds(t, start(t, base.AllowRead(dir).AllowWrite(granted)), "printf ! >>"+file)
	}
	prints(t, reader, "cat "+file, "canary!!")

	if _, err := tryStart(t, base.AllowRead(dir+"/missing")); err == nil || !strings.Contains(err.Error(), "read_paths: "+dir+"/missing") {
		t.Errorf("a missing grant: %v", err)
	}
}

func TestPathAtAnotherMountPoint(t *testing.T) {
	dir, p := t.TempDir(), policy.ForTools(t.TempDir())
	put(t, dir, "file", "data")
	p.ReadPaths = []policy.Path{{Path: dir, At: "/mnt/data"}}
	if refused(t, "mount points", p) {
		return
	}
	box := start(t, p.Hide(put(t, dir, "secret", "canary")))
	prints(t, box, "cat /mnt/data/file", "data")
	fails(t, box, "cat /mnt/data/secret", "Permission denied")
	fails(t, box, "cat "+dir+"/file", "No such file")

	p.ReadPaths[0].At = p.Workspace + "/data"
	if _, err := tryStart(t, p); err == nil || !strings.Contains(err.Error(), "makes no mount points") {
		t.Errorf("a mount point in the workspace: %v", err)
	}
}

func TestNonRecursivePaths(t *testing.T) {
	dir, p := t.TempDir(), policy.ForTools(t.TempDir())
	put(t, dir, "top", "top")
	deep := put(t, dir, "sub/deep", "deep")
	prints(t, start(t, p.AllowRead(dir)), "cat "+deep, "deep")

	flat := p
	flat.ReadPaths = []policy.Path{{Path: dir, NonRecursive: true}}
	prints(t, start(t, flat), "cat "+dir+"/top", "top")
	fails(t, start(t, flat), "cat "+deep, "No such file")

	p.WritePaths = append(p.WritePaths, policy.Path{Path: dir, NonRecursive: true})
	if refused(t, "shallow writes", p) {
		return
	}
	box := start(t, p)
	prints(t, box, "cd "+dir+" && cp top new && cat new", "top")
	fails(t, box, "cat "+deep, "No such file")
	fails(t, box, "mkdir "+dir+"/other", "Permission denied")
	fails(t, box, "cat "+put(t, dir, "later/deep", "deep"), "No such file")

	box = start(t, p.AllowRead(dir))
	prints(t, box, "touch "+dir+"/top && cat "+deep, "deep")
	fails(t, box, "echo >>"+deep, "Read-only file system")

	p = policy.ForTools(dir)
	p.HiddenPaths = []policy.Path{{Path: ".", NonRecursive: true}}
	box = start(t, p)
	prints(t, box, "cat sub/deep", "deep")
	fails(t, box, "cat top", "Permission denied")
}

func TestHiddenPaths(t *testing.T) {
	dir := t.TempDir()
	key := put(t, dir, "config/deep/key", "canary")
	put(t, dir, "secrets/token", "canary")
	put(t, dir, "secrets-public/file", "plain")
	prints(t, start(t, policy.ForTools(dir)), "cat config/deep/key secrets/token", "canarycanary")

	p := policy.ForTools(dir).Hide("secrets", "config/deep/key", "later/key").AllowRead("secrets/token")
	if refused(t, "hiding", p) {
		return
	}
	box := start(t, p)
	prints(t, box, "cat secrets-public/file; ls secrets", "plain")
	for script, reason := range map[string]string{
		"cat config/deep/key": "Permission denied", "cat secrets/token": "No such file", "touch secrets/new": "Read-only",
		"ln config/deep/key copy": "failed to create hard link",
		"mv config/deep/key copy": "mv: cannot", "mv config moved": "busy", "mv config/deep config/moved": "busy",
	} {
		fails(t, box, script, reason)
	}

	cannotTouch(t, box, "chmod 644 config/deep/key", key)

	saveByRename(t, key, "canary")
	put(t, dir, "later/key", "canary")
	fails(t, box, "cat config/deep/key", "Permission denied")
	fails(t, box, "cat later/key", "Permission denied")

	// A folder that is locked when the next sandbox starts must not let its file go unhidden.
	succeeds(t, box, "chmod 0 config")
	defer func() { must(t, os.Chmod(dir+"/config", 0o755)) }()
	if out, _ := sh(t, start(t, p), "chmod 755 config; cat config/deep/key"); strings.Contains(out, "canary") {
		t.Errorf("read %q", out)
	}
}

func TestHiddenPathIsCoveredAgainWhileACommandRuns(t *testing.T) {
	dir := t.TempDir()
	key := put(t, dir, "key", "old")
	if refused(t, "hiding", policy.ForTools(dir).Hide("key")) {
		return
	}
	cmd := start(t, policy.ForTools(dir).Hide("key")).Command(t.Context(), "bash", "-c",
		"touch started; until test -e saved; do sleep .01; done; while test -r key; do sleep .01; done")
	must(t, cmd.Start())
	eventually(t, "the start", func() bool { _, err := os.Stat(dir + "/started"); return err == nil })
	saveByRename(t, key, "new")
	put(t, dir, "saved", "")
	must(t, cmd.Wait())
}

func TestProtectedPathsAndState(t *testing.T) {
	dir := t.TempDir()
	config := put(t, dir, "conf/mitten.yaml", "a")
	put(t, dir, ".cursor/mcp.json", "{}")
	put(t, dir, "state/record", "canary")
	succeeds(t, start(t, policy.ForTools(dir).AllowWrite(".cursor/mcp.json")), "echo | tee -a conf/mitten.yaml .cursor/mcp.json && cat state/record")

	protected := sandbox.WithProtected(config, dir+"/absent.yaml")
	if !refused(t, "hiding", policy.ForTools(dir), sandbox.WithState(dir+"/state")) {
		fails(t, start(t, policy.ForTools(dir), sandbox.WithState(dir+"/state")), "cat state/record", "No such file")
	}
	box := start(t, policy.ForTools(dir), protected)
	saveByRename(t, config, "b")
	prints(t, box, "cat conf/mitten.yaml", "b")
	for _, script := range []string{"echo x >conf/mitten.yaml", "rm conf/mitten.yaml", "mv conf moved", "echo x >.cursor/mcp.json"} {
		fails(t, box, script, "Read-only")
	}
	cmd := box.Command(t.Context(), "touch", "absent.yaml")
	ran := cmd.Run()
	if _, err := os.Stat(dir + "/absent.yaml"); ran == nil || err == nil || len(cmd.Denials()) != 1 {
		t.Errorf("a protected file was created: %v, %v", err, cmd.Denials())
	}
}

func TestExecPaths(t *testing.T) {
	dir := t.TempDir()
	const viaLoader = `$(ls /lib*/ld-linux*.so* | head -1) ./mine`
	succeeds(t, start(t, policy.ForTools(dir)), "mkdir bin && cp /bin/true mine && cp mine bin && ./mine && id && "+viaLoader)

	if refused(t, "exec_paths", policy.ForTools(dir).AllowExec("/bin/bash")) {
		return
	}
	box := start(t, policy.ForTools(dir).AllowExec("/bin/bash", "/bin/ls", "/usr/bin/head", "/bin/cp", "bin"))
	succeeds(t, box, "ls && bin/mine")
	for _, script := range []string{"id", "./mine", "cp mine /tmp && /tmp/mine"} {
		fails(t, box, script, "Permission denied")
	}
	fails(t, box, viaLoader, "failed to map")
	cmd := box.Command(t.Context(), "id")
	if err := cmd.Run(); !errors.Is(err, fs.ErrPermission) || len(cmd.Denials()) != 1 || cmd.Denials()[0].Kind != "exec" {
		t.Errorf("got %v, %v", err, cmd.Denials())
	}
}

func TestAllowSpawn(t *testing.T) {
	p := withProbe(t, policy.ForTools(t.TempDir()))
	prints(t, start(t, p), "/bin/true; echo done", "done")
	box := start(t, p.AllowSpawn(false))
	fails(t, box, "/bin/true; echo done", "fork: Operation not permitted")
	prints(t, box, "exec /bin/echo done", "done")
	if got := probe(t, box, unix.SYS_GETPID); got != "" { // a Go program needs threads to get this far
		t.Errorf("got %s", got)
	}
}

func TestEnvPassthrough(t *testing.T) {
	t.Setenv("CANARY", "caf\xe9")
	t.Setenv("CANARY_TWO", "two")
	p := policy.ForTools(t.TempDir())
	const script = `echo "[$CANARY][$CANARY_TWO]"`
	prints(t, start(t, p), script, "[][]")
	prints(t, start(t, p.PassEnv("CANARY")), script, "[caf\xe9][]")
	prints(t, start(t, p.PassEnv("CANARY_*")), script, "[][two]")
}

func TestFlags(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	put(t, home, "notes", "canary")
	p := policy.ForTools(t.TempDir())
	box := start(t, p)
	temporary := succeeds(t, box, "touch ~/x && : </etc/passwd && echo -n >/dev/null >/dev/stderr && mktemp")
	fails(t, box, "cat ~/notes", "No such file")
	fails(t, start(t, p), "cat "+temporary, "No such file")
	if devices := (policy.Policy{Flags: policy.Flags{AllowDevices: true}}); refused(t, "all devices", devices) {
		p.Flags.AllowHome = true
		prints(t, start(t, p), "cat ~/notes", "canary")
		fails(t, start(t, p), "touch ~/x", "Read-only")
		return
	}
	succeeds(t, box, "touch /tmp/x /dev/shm/x")
	prints(t, box, "ls /dev | xargs", "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero")

	p.Flags = policy.Flags{AllowHome: true, AllowDevices: true}
	box = start(t, p.AllowRead("/usr"))
	prints(t, box, "cat ~/notes", "canary")
	fails(t, box, "touch ~/x", "Read-only")
	fails(t, box, "touch /tmp/x", "touch: cannot touch")
	fails(t, box, "touch /dev/shm/x", "Read-only")
	fails(t, box, "cat /etc/passwd", "No such file")
	host, err := os.ReadDir("/dev")
	must(t, err)
	if got := len(strings.Fields(succeeds(t, box, "ls -A /dev"))); got != len(host) {
		t.Errorf("%d devices inside, %d outside", got, len(host))
	}
}

func TestHomeLastsForOnePolicy(t *testing.T) {
	p, state := policy.ForTools(t.TempDir()), sandbox.WithState(t.TempDir())
	succeeds(t, start(t, p, state), "echo cached >~/cache")
	prints(t, start(t, p.WithTimeout(0), state), "cat ~/cache", "cached")
	for _, other := range []policy.Policy{p.AllowRead(t.TempDir()), p.PassEnv("CI"), policy.ForTools(t.TempDir())} {
		fails(t, start(t, other, state), "cat ~/cache", "No such file")
	}
}

// A link left in the lasting home folder, where the next sandbox needs a mount point.
func TestLinkInHomeRedirectsNoMount(t *testing.T) {
	home, outside := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	data := filepath.Dir(put(t, home, ".tool/data/file", "data"))
	p, state := policy.ForTools(t.TempDir()).AllowRead(data), sandbox.WithState(t.TempDir())
	succeeds(t, start(t, p, state), "cat ~/.tool/data/file && mv ~/.tool ~/.old && ln -s "+outside+" ~/.tool")
	prints(t, start(t, p, state), "cat "+data+"/file", "data")
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("made %v outside", entries)
	}
}

func TestDenials(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, "key", "canary")
	p := policy.ForTools(dir).Hide("key")
	cases := map[string]string{
		"cat /srv/data/x":                           "read /srv/data/x",
		"cat '/srv/my data'":                        "read /srv/my data",
		"echo x >/etc/new":                          "write /etc/new",
		"mkdir /usr/new":                            "write /usr/new",
		"cat key":                                   "hidden " + dir + "/key",
		`python3 -c "open('/srv/a b')"`:             "read /srv/a b",
		"cat missing /tmp/missing /etc/gone":        "",
		"touch f; chmod 0 f; cat f":                 "",
		"echo '/etc/passwd: Permission denied' >&2": "",
	}
	if refused(t, "hiding", p) { // its paths are the host's, so only those that exist are refused
		key, outside := dir+"/key", put(t, t.TempDir(), "my data", "canary")
		p = policy.ForTools(t.TempDir()).AllowRead(dir).Hide(key)
		cases = map[string]string{
			"cat '" + outside + "'": "read " + outside, "mkdir " + dir + "/new": "write " + dir + "/new", "cat " + key: "hidden " + key,
			"cat missing": "", "touch f; chmod 0 f; cat f": "",
		}
	}
	box := start(t, p)
	for script, want := range cases {
		cmd := box.Command(t.Context(), "bash", "-c", script)
		out, _ := cmd.CombinedOutput()
		var got []string
		for _, denial := range cmd.Denials() {
			got = append(got, denial.Kind+" "+denial.Target)
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %q, want %q\n%s", script, got, want, out)
		}
	}
}

func TestNoLinkLeadsToAProtectedPath(t *testing.T) {
	dir, settings := t.TempDir(), t.TempDir()
	box := start(t, policy.ForTools(dir).AllowWrite(settings), sandbox.WithProtected(dir+"/tools/hook", settings+"/mitten/config.yaml"))
	succeeds(t, box, "mkdir mine && touch mine/hook && ln -s mine other")
	for _, script := range []string{"ln -s mine tools", "mv other tools", "mv mine tools"} {
		fails(t, box, script, "Read-only")
	}
	if _, err := os.Stat(dir + "/tools/hook"); err == nil {
		t.Error("the protected path exists")
	}
	fails(t, box, "cd "+settings+" && mkdir -p mitten && touch mitten/config.yaml", "Read-only")
}

func TestASlowSaveFromOutsideIsKept(t *testing.T) {
	dir := t.TempDir()
	config := put(t, dir, "config", "old")
	box := start(t, policy.ForTools(dir), sandbox.WithProtected(config))
	succeeds(t, box, "sleep 60 >/dev/null 2>&1 &")
	must(t, os.Rename(config, config+"~"))
	succeeds(t, box, "true")
	put(t, dir, "config", "new")
	prints(t, box, "cat config", "new")
	fails(t, box, "echo x >config", "Read-only")
}

func TestLinkCannotHideTheSystem(t *testing.T) {
	p := policy.ForTools(t.TempDir()).Hide("secrets")
	if refused(t, "hiding", p) {
		return
	}
	succeeds(t, start(t, p), "ln -s /usr secrets")
	succeeds(t, start(t, p), "ls /usr/bin/env")
}

func TestLockedGitFolderHidesNothingFromTheNextSandbox(t *testing.T) {
	dir := t.TempDir()
	hostGit(t, dir, "init", "-q")
	hostGit(t, dir, "config", "core.hooksPath", "hooks")
	must(t, os.Mkdir(dir+"/hooks", 0o755))
	succeeds(t, start(t, policy.ForTools(dir)), "chmod 0 .git")
	defer func() { must(t, os.Chmod(dir+"/.git", 0o755)) }()
	if os.Geteuid() == 0 { // who can still read it
		fails(t, start(t, policy.ForTools(dir)), "touch hooks/pre-commit", "Read-only")
	} else if _, err := tryStart(t, policy.ForTools(dir)); err == nil || !strings.Contains(err.Error(), "chmod") {
		t.Errorf("got %v", err)
	}
}

func TestReadingEverythingKeepsAPrivateWorkspace(t *testing.T) {
	parent, err := os.MkdirTemp("/var/tmp", "mitten-test-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(parent)
	box := start(t, policy.ForTools(filepath.Dir(put(t, parent, "work/file", "own"))).AllowRead("/"))
	prints(t, box, "touch new && cat file", "own")
}
