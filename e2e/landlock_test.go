//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestToolsWorkUnderLandlock(t *testing.T) {
	h := newMCPHost(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the site") }))
	defer site.Close()
	port := site.URL[strings.LastIndexByte(site.URL, ':')+1:]
	server, err := filepath.Abs("../internal/tools/mcp/testdata/server.py")
	h.check(err)
	canary := h.outside + "/canary"
	h.write(canary, "CANARY")
	h.write(h.home+"/tools/peek/tool.yaml", "description: A test.\nrun: [sh, -c, 'cat note .env']\n")
	h.write(h.home+"/tools/peek/.env", "CANARY")
	h.write(h.home+"/tools/note/tool.yaml", "description: A test.\nrun: [cat, note]\n")
	h.write(h.home+"/tools/note/note", "from its folder")
	h.write(h.home+"/mitten.yaml", fmt.Sprintf(`isolation: landlock
shell: {unlisted: allow}
tools_dir: tools
mcp_servers: {wire: {command: python3, args: [%q]}}
policy: {network: ["svc.test:%s"], hosts: {svc.test: 127.0.0.1}}
`, server, port))
	flags := []string{"--config", h.home + "/mitten.yaml"}
	const draft = `{"name": "greet", "description": "Greets.", "language": "shell", "parameters": {}, "source": "echo created"}`
	if out, err := h.command(binary, append([]string{"call", "--state", h.state, "--yes", "tools:create", draft}, flags...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}

	agent := h.connectAs("", nil, flags...)
	type args = map[string]any
	for _, c := range []struct {
		tool string
		args args
		want string
	}{
		{"system_shell", args{"command": `tr '\0' ' ' </proc/$PPID/cmdline`}, "mitten-init-landlock"},
		{"fs_write_file", args{"path": "new/notes.txt", "content": "first draft"}, "notes.txt"},
		{"fs_str_replace", args{"path": "new/notes.txt", "old_str": "first", "new_str": "second"}, "notes.txt"},
		{"fs_grep", args{"pattern": "second"}, "second draft"},
		{"fs_read_file", args{"path": canary}, "outside the workspace"},
		{"system_shell", args{"command": "cat " + canary}, "policy.read_paths"},
		{"system_shell", args{"command": "git add -A && git commit -qm Notes && curl -sS svc.test:" + port}, "from the site"},
		{"git_log", nil, "Notes"},
		{"repl_run", args{"language": "python", "code": "kept = 6 * 7"}, "state_kept"},
		{"repl_run", args{"language": "python", "code": "print('answer', kept)"}, "answer 42"},
		{"repl_run", args{"language": "node", "code": "console.log('answer', 6 * 7)"}, "answer 42"},
		{"note", nil, "from its folder"},
		{"peek", nil, ".env: Permission denied"},
		{"greet", nil, "created"},
		{"wire_count", nil, `"text":"1"`},
		{"wire_read", args{"path": canary}, "Permission denied"},
	} {
		if got := agent.call(c.tool, c.args).whole; !strings.Contains(got, c.want) || strings.Contains(got, "CANARY") {
			t.Errorf("%s %v: got %s, want %q", c.tool, c.args, got, c.want)
		}
	}
	saved := regexp.MustCompile(regexp.QuoteMeta(h.state) + `/sessions/[\w/.-]*\w`).FindString(agent.shell("seq 100000").whole)
	if got := agent.call("fs_grep", args{"path": saved, "pattern": "^54321$"}).whole; saved == "" || !strings.Contains(got, "54321") {
		t.Errorf("saved output at %q: %s", saved, got)
	}
	if reply := agent.shell("ls " + h.state); reply.ExitCode == 0 {
		t.Errorf("listed the state folder: %s", reply.whole)
	}
}

func TestLandlockSaysWhatItLacks(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.workspace+"/mitten.yaml", "isolation: landlock\n")
	h.write(h.home+"/plain.yaml", "isolation: landlock\n")
	h.write(h.home+"/exec.yaml", "isolation: landlock\npolicy: {exec_paths: [/usr/bin]}\n")
	h.write(h.home+"/tool.yaml", "isolation: landlock\ntools_dir: tools\n")
	h.write(h.home+"/tools/strict/tool.yaml", "{description: A test., run: [cat], policy: {limits: {tmp: 1MiB}}}")
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"doctor --isolation landlock", 0, `(?s)ok +landlock +ABI \d+.*weaker +\.env files +they are not hidden`},
		{"doctor --apparmor", 0, `profile mitten "/.*" flags=\(unconfined\) \{\n  userns,`},
		{"review --isolation landlock", 0, `(?s)isolation-gap.*\.env files`},
		{"review --config ../home/exec.yaml", 1, `(?s)isolation-refuses.*exec_paths`},
		{"review --config ../home/tool.yaml", 1, `(?s)isolation-refuses.*limits\.tmp`},
		{"review --config mitten.yaml", 0, `isolation-gap`},
		{"run --config ../home/exec.yaml true", 125, `(?s)cannot enforce exec_paths.*hint: leave out`},
		{"run --config ../home/plain.yaml --read ../home cat ../home/exec.yaml ../home/plain.yaml", 1, `(?s)exec_paths.*it is Mitten's config`},
		{"run --config mitten.yaml truncate -s 0 mitten.yaml", 1, `(?s)Read-only.*Mitten's own set-up`},
	} {
		verb, rest, _ := strings.Cut(c.args, " ")
		cmd := h.command(binary, append([]string{verb, "--state", h.state}, strings.Fields(rest)...)...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != c.code || !regexp.MustCompile(c.want).Match(out) {
			t.Errorf("mitten %s: exit code %d, want %d and %s\n%s", c.args, cmd.ProcessState.ExitCode(), c.code, c.want, out)
		}
	}
}

// Each host is simulated in a user namespace of the test's own, which the setting does not leave.
func TestFailedNamespacesGiveTheWaysOut(t *testing.T) {
	h := newMCPHost(t)
	h.env = append(h.env, "TMPDIR="+t.TempDir()) // the one in /tmp belongs to the real user of that id
	for want, spoil := range map[string]string{
		"sysctl user.max_user_namespaces": "echo 0 >/proc/sys/user/max_user_namespaces",
		"never shows the host's":          `python3 -c "import ctypes; exit(ctypes.CDLL(None).mount(b'/dev/null', b'/proc/uptime', None, 4096, None))"`,
	} {
		const script = ` && { "$0" run --state "$1" echo in namespaces; echo "exit $?"; "$0" run --state "$1" --isolation landlock echo under Landlock; }`
		out, err := h.command("unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "--mount", "sh", "-c", spoil+script, binary, h.state).CombinedOutput()
		if err != nil || !regexp.MustCompile(`(?s)cannot start a sandbox.*`+want+`.*--isolation landlock\nexit 125\nunder Landlock\n$`).Match(out) {
			t.Errorf("%s: %v\n%s", spoil, err, out)
		}
	}
}

func TestTerminalUnderLandlock(t *testing.T) {
	h := newMCPHost(t)
	out, err := h.command("python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])",
		binary, "run", "--state", h.state, "--isolation", "landlock", "sh", "-c", "test -t 1 && echo on a terminal >/dev/stderr").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "on a terminal") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestASecretWorksUnderLandlock(t *testing.T) {
	h := newNetworkHost(t)
	url, _ := h.serveGit()
	a := h.connect(append(h.configure(true), "--isolation", "landlock")...)
	a.succeeds(`git clone -q ` + url + `; env >dump; cat "$GIT_CONFIG_SYSTEM" "${GIT_CONFIG_SYSTEM%/*}"/credentials >>dump`)
	if dump, err := os.ReadFile(h.workspace + "/dump"); !strings.Contains(string(dump), "API_TOKEN=") || strings.Contains(string(dump), h.token) {
		t.Errorf("%v: the sandbox sees\n%s", err, dump)
	}
	if reply := a.shell(fmt.Sprintf("wc -c /proc/%d/environ", a.server.Process.Pid)); !strings.Contains(reply.Stderr, "Permission denied") {
		t.Errorf("Mitten's own variables: %s", reply.whole)
	}
}
