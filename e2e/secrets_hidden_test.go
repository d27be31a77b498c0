//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestSecretFilesAreHiddenFromEveryKindOfTool(t *testing.T) {
	h := newMCPHost(t)
	const read = `def act() -> dict:
    """Reads the workspace."""
    import glob
    return {"read": "+".join(open(f).read() for f in sorted(glob.glob("WORKSPACE/a/*/*")))}
`
	keys := "workspace: read"
	config := h.home + "/config.yaml"
	h.write(config, h.offerKernelTools(keys))
	for _, dir := range []string{"/code", "/tools/kernel"} {
		h.write(h.home+dir+"/acts.py", strings.ReplaceAll(read, "WORKSPACE", h.workspace))
	}
	h.write(h.workspace+"/a/b/control", "seen")
	h.write(h.workspace+"/a/b/prod.env", "CANARY")
	a := h.connect("--config", config, "--state", h.state)
	// The second round meets a worker and a server that are already running.
	for _, want := range []string{"seen+", "seen++"} {
		for _, name := range []string{"kernel", "act", "s_act"} {
			if reply := a.call(name, nil); !strings.Contains(reply.whole, `"read":"`+want+`"`) {
				t.Errorf("%s should read %q: %s", name, want, reply.whole)
			}
		}
		h.write(h.workspace+"/a/new/id_ed25519", "CANARY")
	}
	if reply := a.call("fs_read_file", map[string]any{"path": "a/new/id_ed25519"}); !strings.Contains(reply.whole, "hidden") || reply.Error.Code == "" {
		t.Errorf("fs:read_file: %s", reply.whole)
	}
	if reply := a.call("fs_grep", map[string]any{"pattern": "CAN.RY|seen"}); strings.Contains(reply.whole, "CANARY") || !strings.Contains(reply.whole, "control") {
		t.Errorf("fs:grep: %s", reply.whole)
	}
}

func TestReviewListsWhatIsHidden(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.workspace+"/a/.env", "CANARY")
	h.write(h.workspace+"/b/.env", "CANARY")
	h.git("remote", "add", "origin", "https://ada:CANARY@example.com/a.git")
	out, err := h.command(binary, "review", "--json", "--state", h.state, "--read", "b/.env").Output()
	h.check(err)
	var report struct{ Hidden, Scrubbed []string }
	h.check(json.Unmarshal(out, &report))
	if !slices.Equal(report.Hidden, []string{h.workspace + "/a/.env"}) || !slices.Equal(report.Scrubbed, []string{h.workspace + "/.git/config"}) {
		t.Errorf("got %+v", report)
	}
	if out, _ = h.command(binary, "review", "--state", h.state).Output(); !strings.Contains(string(out), "\n  "+h.workspace+"/b/.env\n") {
		t.Errorf("got %s", out)
	}
}

func TestGitUsesACredentialOfItsConfigThatItCannotRead(t *testing.T) {
	h := newNetworkHost(t)
	url, folder := h.serveGit()
	flags := h.configure(false)
	h.git("remote", "add", "origin", url)
	if reply := h.connect(flags...).shell("git fetch"); reply.ExitCode == 0 {
		t.Errorf("the server asks for no credential: %s", reply.whole)
	}
	for _, setting := range [][2]string{
		{"remote.origin.url", strings.Replace(url, "https://", "https://ada:"+h.token+"@", 1)},
		{"http." + url + ".extraheader", "Authorization: Bearer " + h.token},
	} {
		h.git("config", "remote.origin.url", url)
		h.git("config", setting[0], setting[1])
		out := h.connect(flags...).succeeds("git commit -q --allow-empty -m more; git push -q origin main; git fetch -q; git remote -v; git config -l; cat .git/config")
		if strings.Contains(out, h.token) || !strings.Contains(out, "svc.test") {
			t.Errorf("%s: the sandbox reads %s", setting[0], out)
		}
		if h.git("-C", folder, "rev-parse", "main") != h.git("rev-parse", "HEAD") {
			t.Errorf("%s: the push did not arrive", setting[0])
		}
	}
}

func TestRunProtectsTheDefaultStateFolder(t *testing.T) {
	for _, exists := range []bool{true, false} {
		h := newMCPHost(t)
		state := h.home + "/.local/state/mitten"
		h.write(h.home+"/.local/share/x", "")
		if exists {
			h.write(state+"/state.db", "kept")
		}
		out, _ := h.command(binary, "run", "--state", h.state, "--write", h.home+"/.local", "--", "sh", "-c",
			"touch ~/.local/control; mkdir -p ~/.local/state/mitten/tools; echo planted >~/.local/state/mitten/state.db").CombinedOutput()
		_, control := os.Stat(h.home + "/.local/control")
		_, tools := os.Stat(state + "/tools")
		if text, _ := os.ReadFile(state + "/state.db"); control != nil || tools == nil || strings.Contains(string(text), "planted") {
			t.Errorf("exists=%v: control: %v, tools: %v, state.db: %q\n%s", exists, control, tools, text, out)
		}
	}
}
