//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

// serveGit serves a copy of the workspace's repository to whoever has the
// token. It returns the URL and the folder behind it.
func (h *networkHost) serveGit() (url, folder string) {
	folder = h.outside + "/sum.git"
	h.git("branch", "-M", "main")
	h.git("clone", "-q", "--bare", ".", folder)
	h.git("-C", folder, "config", "http.receivepack", "true")
	backend := &cgi.Handler{
		Path: h.git("--exec-path") + "/git-http-backend",
		Env:  []string{"GIT_PROJECT_ROOT=" + h.outside, "GIT_HTTP_EXPORT_ALL=1"},
	}
	server := h.serve("svc.test", h.guarded(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// CGI needs a length, and git sends a large pack without one.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	})))
	return server.url + "/sum.git", folder
}

// callTool runs mitten call, which must end with the given code, or none.
func (h *networkHost) callTool(flags []string, name string, args map[string]any, want tool.Code) tool.Result {
	h.Helper()
	encoded, err := json.Marshal(args)
	h.check(err)
	cmd := h.command(binary, append(append([]string{"call", "--json"}, flags...), name, string(encoded))...)
	cmd.Stderr = os.Stderr
	out, _ := cmd.Output() // the result says more than the exit code
	var result tool.Result
	if json.Unmarshal(out, &result) != nil || result.OK != (want == "") || !result.OK && result.Error.Code != want {
		h.Fatalf("%s %s: got %s, want the error %q", name, encoded, out, want)
	}
	if bytes.Contains(out, []byte(h.token)) {
		h.Errorf("%s shows the token: %s", name, out)
	}
	return result
}

func TestGitToolsUseASecret(t *testing.T) {
	h := newNetworkHost(t)
	url, folder := h.serveGit()
	type args = map[string]any

	if refused := h.callTool([]string{"--state", h.state}, "git:clone", args{"url": url}, tool.Denied); !strings.Contains(refused.Error.Hint, "svc.test") {
		t.Errorf("with no network: %+v", refused.Error)
	}
	if refused := h.callTool(h.configure(false), "git:clone", args{"url": url}, tool.Failed); !strings.Contains(refused.Error.Hint, "secrets") {
		t.Errorf("with no secret: %+v", refused.Error)
	}

	flags := h.configure(true)
	h.callTool(flags, "git:clone", args{"url": url}, "")
	h.write(h.workspace+"/sum/NOTES", "Adds two numbers.\n")
	h.callTool(flags, "git:commit", args{"repo": "sum", "message": "Add notes", "paths": []string{"NOTES"}}, "")
	asked := h.callTool(flags, "git:push", args{"repo": "sum"}, tool.ApprovalRequired).Error.Message
	if !strings.Contains(asked, "refs/heads/main on origin ("+url) || h.git("-C", folder, "log", "-1", "--format=%s") != "Start" {
		t.Errorf("the push was made, or asked only this: %s", asked)
	}
	h.callTool(append(flags, "--yes"), "git:push", args{"repo": "sum"}, "")
	if got := h.git("-C", folder, "log", "-1", "--format=%an: %s"); got != "Ada: Add notes" {
		t.Errorf("the server has %q", got)
	}

	// The workspace's own repository has no remote, and its config is read-only.
	h.callTool(flags, "git:pull", args{"remote": url}, "")
	if got := h.git("log", "-1", "--format=%s"); got != "Add notes" {
		t.Errorf("the workspace has %q", got)
	}
}

func TestShellGitUsesASecretThatItCannotRead(t *testing.T) {
	h := newNetworkHost(t)
	url, folder := h.serveGit()
	// The canaries show that each search would find what is there.
	const canary = "canary-5f0c1d"
	h.env = append(h.env, "CANARY="+canary, "COPY="+h.token)
	a := h.connect(append(h.configure(true), "--env", "CANARY", "--env", "COPY")...)
	head := a.succeeds(`git clone -q ` + url + `; cd sum
		head -c 3000000 /dev/urandom >large; git add large; git commit -qm 'Add a large file'; git push -q
		git clone -q ` + url + ` /tmp/again; git -C /tmp/again rev-parse HEAD`)
	if got := h.git("-C", folder, "rev-parse", "HEAD"); got != head || h.git("-C", folder, "rev-list", "--count", "HEAD") != "2" {
		t.Errorf("the server is at %s, and the clone at %s", got, head)
	}

	// Results are redacted, so the sandbox copies what it can read to a file that the test searches.
	a.succeeds(`echo "file-$CANARY" >~/canary; env | sed 's/^/env-/' >dump
		cat /proc/[0-9]*/{environ,cmdline,mountinfo} >>dump 2>/dev/null || true
		find ~ /tmp /dev/shm /.mitten /etc sum -type f -size -1000k -exec cat {} + >>dump 2>/dev/null || true`)
	dump, err := os.ReadFile(h.workspace + "/dump")
	h.check(err)
	for _, control := range []string{"env-CANARY=" + canary, "\x00CANARY=" + canary, "file-" + canary, "env-API_TOKEN="} {
		if !bytes.Contains(dump, []byte(control)) {
			t.Errorf("the search misses %q", control)
		}
	}
	if at := bytes.Index(dump, []byte(h.token)); at >= 0 {
		t.Errorf("the sandbox can read the token, after %q", dump[max(0, at-100):at])
	}
}
