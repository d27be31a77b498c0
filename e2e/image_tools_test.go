//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/image/imagetest"
)

// aptRepository holds one package, hello-mitten.
func (h *networkHost) aptRepository() string {
	const control = "Package: hello-mitten\nVersion: 1\nArchitecture: all\nMaintainer: Ada <ada@example.com>\nDescription: Greets.\n"
	tree, repository := h.outside+"/tree", h.outside+"/apt"
	h.write(tree+"/DEBIAN/control", control)
	h.write(tree+"/usr/share/hello-mitten", "hello from apt")
	h.check(os.MkdirAll(repository, 0o755))
	h.check(h.command("dpkg-deb", "--root-owner-group", "--build", tree, repository+"/hello.deb").Run())
	deb, err := os.ReadFile(repository + "/hello.deb")
	h.check(err)
	h.write(repository+"/Packages", fmt.Sprintf("%sFilename: ./hello.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256(deb)))
	return repository
}

// One test has it all, since the image takes seconds to unpack.
func TestAnAgentWorksInADebianImage(t *testing.T) {
	t.Parallel()
	h := newNetworkHost(t, "dpkg-deb")
	ref := imagetest.Debian(t)
	apt, pip := h.serve("svc.test", h.guarded(http.FileServer(http.Dir(h.aptRepository())))), h.serve("svc.test", h.guarded(h.pipIndex()))
	flags := append(h.configure(true), "--image", ref)
	h.write(h.home+"/tool/facts.py", "import os, sys\ndef where() -> str:\n    return f'{sys.executable} as {os.getuid()}'\n")
	config, err := os.ReadFile(flags[1])
	h.check(err)
	if os.Getenv("MITTEN_TEST_ISOLATION") == "microvm" {
		config = append(config, "isolation: microvm\n"+emulatedGuest(t)...)
	}
	h.write(flags[1], fmt.Sprintf("%stools: [{name: where, use: 'facts:where', path: tool, image: %q}]\n", config, ref))
	a := h.connect(flags...)
	says := func(tool string, args map[string]any, want string) {
		t.Helper()
		if reply := a.call(tool, args); reply.Error.Code != "" || !strings.Contains(reply.whole, want) {
			t.Errorf("%s: no %q in %s", tool, want, reply.whole)
		}
	}

	got := a.succeeds(strings.ReplaceAll("APT="+apt.url+" PIP="+pip.url, "://", "://me:$API_TOKEN@") + `
		rm -f /etc/apt/sources.list.d/*
		echo "deb [trusted=yes] $APT ./" > /etc/apt/sources.list
		apt-get update >&2
		apt-get install -y hello-mitten >&2
		pip install -q --disable-pip-version-check --break-system-packages --index-url "$PIP/simple" greeting
		python3 -m greeting; cat /usr/share/hello-mitten`)
	if got != "hello\nhello from apt" {
		t.Errorf("got %q", got)
	}
	if reply := a.shell("env; cat /etc/apt/sources.list"); strings.Contains(reply.whole, h.token) || strings.Contains(reply.whole, "redacted") {
		t.Errorf("the token is in the image: %s", reply.whole)
	}
	if reply := a.shell(`python3 -c 'import socket; socket.create_connection(("other.test", 443))'`); reply.ExitCode == 0 || !strings.Contains(reply.whole, "policy.network") {
		t.Errorf("a host that is not allowed: %s", reply.whole)
	}

	says("repl_run", map[string]any{"language": "python", "code": "import greeting; greeting.__file__"}, "/usr/local/lib/python3.11/dist-packages/greeting.py")
	says("where", nil, "/usr/bin/python3 as 0")
	a.succeeds("echo new > added.txt")
	says("git_status", nil, "added.txt")
	says("git_commit", map[string]any{"message": "Add a file", "all": true}, "Add a file")
	says("git_log", nil, "Ada")
	if subject := h.git("log", "-1", "--format=%s by %an"); subject != "Add a file by Ada" {
		t.Errorf("the host has %q", subject)
	}

	// Dash is stricter than BusyBox's sh.
	a.succeeds("rm /usr/bin/bash")
	says("system_shell", map[string]any{"command": "cd /etc; export KEPT=yes", "keep_state": true}, "")
	says("system_shell", map[string]any{"command": "echo $0 $PWD $KEPT", "keep_state": true}, "sh /etc yes")
}

func TestRunAndCallTakeAnImage(t *testing.T) {
	t.Parallel()
	h := newMCPHost(t)
	h.check(os.Rename(strings.TrimPrefix(imagetest.Tiny(t), "docker-archive:"), h.workspace+"/tiny.tar"))
	const line = "ls /usr/mark 2>/dev/null; touch /usr/mark; echo $IMAGE $(id -u) $PWD >> seen; echo >> tiny.tar || echo protected"
	for _, words := range [][]string{{"run", "sh", "-c", line}, {"run", "sh", "-c", line}, {"call", "-y", "system:shell", "command=" + line}} {
		out, err := h.command(binary, append([]string{words[0], "--state", h.state, "--image", "docker-archive:tiny.tar"}, words[1:]...)...).Output()
		if err != nil || !strings.HasPrefix(string(out), "protected\n") {
			t.Errorf("%s: %v: %s", words[0], err, out)
		}
	}
	if seen, _ := os.ReadFile(h.workspace + "/seen"); string(seen) != strings.Repeat("tiny 0 "+h.workspace+"\n", 3) {
		t.Errorf("the workspace holds %q", seen)
	}
	if left, _ := os.ReadDir(h.state + "/volumes"); len(left) > 0 {
		t.Errorf("volumes are left: %v", left)
	}
	for words, want := range map[string]string{
		"run --image docker-archive:none.tar true":                      "none.tar",
		"run --image ./tiny.tar true":                                   "docker-archive:FILE",
		"run --image docker-archive:tiny.tar --isolation landlock true": "has no mounts",
		"doctor --image x --isolation landlock":                         "no images or checkpoints",
	} {
		if out, err := h.command(binary, append(strings.Fields(words)[:1], append([]string{"--state", h.state}, strings.Fields(words)[1:]...)...)...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: %v: %s", words, err, out)
		}
	}
}

func TestToolsAreListedDuringAPull(t *testing.T) {
	t.Parallel()
	h := newMCPHost(t)
	asked, answer := make(chan struct{}, 100), make(chan struct{})
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- struct{}{}
		select {
		case <-answer:
		case <-r.Context().Done():
		}
		http.NotFound(w, r)
	}))
	t.Cleanup(registry.Close)
	a := h.connect("--image", strings.TrimPrefix(registry.URL, "http://")+"/slow:1")
	<-asked
	if list, err := a.client.ListTools(t.Context(), nil); err != nil || len(list.Tools) == 0 {
		t.Fatalf("%v, %v", list, err)
	}
	close(answer)
	if reply := a.call("system_shell", map[string]any{"command": "true"}); reply.Error.Code != "unavailable" || !strings.Contains(reply.whole, "slow:1") {
		t.Errorf("without its image: %s", reply.whole)
	}
}
