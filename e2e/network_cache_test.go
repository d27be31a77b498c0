//go:build linux

package e2e

import (
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// bare runs a script outside any sandbox.
func (h *networkHost) bare(script string) string {
	h.Helper()
	cmd := h.command("bash", "-ec", script)
	rustup, _ := exec.Command("rustup", "show", "home").Output() // without rustup, cargo needs none
	cmd.Env = append(cmd.Env, "TMPDIR="+h.outside, "GOFLAGS=-modcacherw", "RUSTUP_HOME="+strings.TrimSpace(string(rustup)))
	out, err := cmd.CombinedOutput()
	if err != nil {
		h.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestALentCacheServesUntilItsMirrorIsOpened(t *testing.T) {
	for _, m := range managers[1:] { // pip cannot install from its cache alone
		if m.program == "npm" { // whose cache is not lent
			continue
		}
		t.Run(m.program, func(t *testing.T) {
			h := newNetworkHost(t, m.program)
			h.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+w", h.state).Run() }) // Go's cache is read-only
			plain := httptest.NewServer(h.packages())
			defer plain.Close()
			m.configure(h, plain.URL)
			if m.program == "go" { // it sends no password in the clear
				h.write(h.home+"/.config/go/env", "GOPROXY="+plain.URL+"/go\nGONOSUMDB=example.com\n")
			}
			h.bare(m.fetch("greeting"))
			const listing = "find ~/.cache/uv ~/.cargo/registry ~/go ~/.m2/repository -printf '%p %s %T@\n' 2>/dev/null || true"
			before := h.bare(listing)

			offline := "export CARGO_NET_OFFLINE=true\n"
			if m.program == "cargo" { // which wants a token even so, and gets none for plain HTTP
				offline += "export CARGO_REGISTRIES_OWN_TOKEN=none CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token\n"
			}
			a := h.connect(h.shut("")...)
			if got := a.succeeds(offline + m.fetch("greeting")); got != "hello" {
				t.Errorf("from the lent cache, got %q", got)
			}
			if reply := a.shell(offline + m.fetch("parting")); reply.ExitCode == 0 {
				t.Errorf("a package that the host lacks was fetched: %s", reply.whole)
			}
			h.wantNoToken(a)

			mirror := h.serve("svc.test", h.guarded(h.packages()))
			m.configure(h, mirror.url)
			a = h.connect(h.shut("")...)
			a.succeeds("true") // the sandbox starts with the cache lent
			h.open(a, mirror.host())
			if got := a.succeeds(m.fetch("parting")); got != "hello" {
				t.Errorf("from the mirror, got %q", got)
			}
			if after := h.bare(listing); after != before || before == "" {
				t.Errorf("the host's cache was\n%s\nand is\n%s", before, after)
			}
		})
	}
}

func TestNpmsCacheIsNotLent(t *testing.T) {
	h := newNetworkHost(t)
	h.write(h.home+"/.npm/_cacache/index-v5/entry", "https://user:canary@example.com/")
	if got := h.connect().succeeds("node -p 1; grep -rs canary ~/.npm " + h.home + "/.npm || true"); got != "1" {
		t.Errorf("got %q", got)
	}
}

func TestPreCommitsHooksAreLent(t *testing.T) {
	h := newNetworkHost(t, "pre-commit")
	hooks := h.outside + "/hooks"
	h.write(hooks+"/.pre-commit-hooks.yaml", "- {id: greet, name: greet, entry: greet.sh, language: script, verbose: true}\n")
	h.write(hooks+"/greet.sh", "#!/bin/sh\necho hello\n")
	h.check(os.Chmod(hooks+"/greet.sh", 0o755))
	h.write(h.workspace+"/.pre-commit-config.yaml", "repos: [{repo: '"+hooks+"', rev: v1, hooks: [{id: greet}]}]\n")
	h.bare("git add -A; git commit -qm Hooks; (cd " + hooks + "; git init -q; git add -A; git commit -qm Hook; git tag v1)")

	// With a change that is not staged, pre-commit writes a patch beside its clones.
	const run = "echo // staged >>sum.go; git add sum.go; echo // unstaged >>sum.go; pre-commit run"
	if reply := h.connect().shell(run); reply.ExitCode == 0 {
		t.Fatalf("the hook ran before the host had it: %s", reply.whole)
	}
	h.bare(run + "; ls ~/.cache/pre-commit/patch*; touch ~/.cache/pre-commit/patch-canary")
	a := h.connect()
	if got := a.succeeds(run); !strings.Contains(got, "hello") {
		t.Errorf("the hook did not run:\n%s", got)
	}
	a.succeeds("! test -e ~/.cache/pre-commit/patch-canary")
	if reply := a.shell("echo >>$(ls ~/.cache/pre-commit/repo*/greet.sh)"); !strings.Contains(reply.Stderr, "Read-only") {
		t.Errorf("changing the host's hook gave %s", reply.whole)
	}
}

func TestAHintComesOnlyWhereItHelps(t *testing.T) {
	h := newNetworkHost(t, "npm", "curl")
	server := h.serve("svc.test", h.packages())
	h.write(h.home+"/.npmrc", "registry="+server.url+"\n")
	h.write(h.workspace+"/package.json", `{"scripts": {"test": "echo passed"}}`)
	h.write(h.workspace+"/quiet.sh", "curl -s "+server.url+"; echo done")
	h.write(h.workspace+"/loud.sh", "curl -sS "+server.url)
	a := h.connect(h.shut("")...)
	for command, helps := range map[string]bool{
		"npm test": false, "sh quiet.sh": false,
		"sh quiet.sh; exit 1": true, "sh loud.sh 2>&1 | tail": true, "curl -s " + server.url + " | head": true,
	} {
		if reply := a.shell(command); strings.Contains(reply.whole, "network:request") != helps {
			t.Errorf("%s: want a hint: %v: %s", command, helps, reply.whole)
		}
	}
	if out, err := h.command(binary, "run", "--state", h.state, "--", "npm", "test").CombinedOutput(); err != nil || strings.Contains(string(out), "--net") {
		t.Errorf("mitten run gave %s (%v)", out, err)
	}
}
