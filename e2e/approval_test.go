//go:build linux

package e2e

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

func TestApprovalPassesOnceAfterARestart(t *testing.T) {
	h := newApprovalHost(t, askToWrite)
	args := map[string]any{"path": "log", "content": "x", "append": true}
	first := h.connectAs("", nil, "--config", h.config)
	id := first.call("fs_write_file", args).Error.ApprovalID
	h.check(first.server.Process.Kill())
	h.approvals("approve", id)

	var retries sync.WaitGroup
	for _, agent := range []*mcpAgent{h.connectAs("", nil, "--config", h.config), h.connectAs("", nil, "--config", h.config)} {
		for range 4 {
			retries.Go(func() {
				if _, err := agent.client.CallTool(t.Context(), &mcp.CallToolParams{Name: "fs_write_file", Arguments: args}); err != nil {
					t.Error(err)
				}
			})
		}
	}
	retries.Wait()
	h.wantFile("log", "x")
}

func TestApprovalPassesOnceAmongProcesses(t *testing.T) {
	// A shell command has no diff, so nothing but the approval's single use stops the others.
	h := newApprovalHost(t, `rules: [{tool: "system:shell", action: ask}]`)
	call := []string{"system:shell", "command=echo ran >> log"}
	h.approvals("approve", h.ask(call...))
	var retries sync.WaitGroup
	for range 6 {
		retries.Go(func() {
			out, err := h.command(binary, append([]string{"call", "--config", h.config, "--state", h.state}, call...)...).CombinedOutput()
			if err != nil && !strings.Contains(string(out), "approval_required") {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
	retries.Wait()
	h.wantFile("log", "ran\n")
}

func TestApprovalIsBound(t *testing.T) {
	h := newApprovalHost(t, askToWrite)
	h.write(h.workspace+"/note", "old\n")
	h.write(h.outside+"/note", "old\n")
	call := []string{"fs:write_file", "path=note", "content=new\n"}
	if shown := h.approvals("approve", h.ask(call...)); !strings.Contains(shown, "| -old\n    | +new\n") {
		t.Errorf("approve shows no diff:\n%s", shown)
	}

	h.ask("fs:write_file", "path=note", "content=other\n")
	h.ask(append(call, "--read", h.outside)...)
	h.ask(append(call, "--workspace", h.outside)...)
	h.write(h.workspace+"/note", "edited\n")
	h.ask(call...)

	h.write(h.workspace+"/note", "old\n")
	h.try("", "fs_write_file", `{"content": "new\n", "path": "note"}`)
	h.wantFile("note", "new\n")
}

func TestApprovalExpires(t *testing.T) {
	h := newApprovalHost(t, "approvals: {expiry: 1h}")
	lasting := h.ask("fs:delete", "path=go.mod")
	h.write(h.config, "approvals: {expiry: 1ms}\n")
	brief := h.ask("fs:delete", "path=sum.go")
	h.eventually("the request has expired", func() bool { return !strings.Contains(h.approvals(), brief) })
	if out, err := h.command(binary, "approvals", "approve", brief, "--state", h.state).CombinedOutput(); err == nil || !strings.Contains(string(out), "expired") {
		t.Errorf("approving too late gave %v: %s", err, out)
	}
	h.ask("fs:delete", "path=sum.go")
	h.approvals("approve", lasting)
	h.try("", "fs:delete", "path=go.mod")
}

func TestApprovalForASessionCoversOneCommand(t *testing.T) {
	h := newApprovalHost(t, "")
	agent := h.connectAs("", nil, "--config", h.config)
	asks := func(agent *mcpAgent, command string) string {
		t.Helper()
		r := agent.call("system_shell", map[string]any{"command": command})
		if r.Error.Code != tool.ApprovalRequired {
			t.Fatalf("%s: %s", command, r.whole)
		}
		return r.Error.ApprovalID
	}
	h.approvals("approve", "--session", asks(agent, "factor 6"))
	agent.shell("factor 6")
	agent.shell("factor 10")
	asks(agent, "tsort /dev/null")
	asks(agent, "factor 6; tsort /dev/null")
	asks(h.connectAs("", nil, "--config", h.config), "factor 6")
}

func TestApprovedCallIsStillConfined(t *testing.T) {
	h := newApprovalHost(t, `rules: [{tool: "system:shell", action: ask}]`)
	h.write(h.outside+"/key", "canary-text")
	read := func(flags ...string) string {
		call := append(flags, "system:shell", "command=cat "+h.outside+"/key")
		h.approvals("approve", h.ask(call...))
		return h.try("", call...).whole
	}
	if got := read("--read", h.outside); !strings.Contains(got, "canary-text") {
		t.Errorf("control: %s", got)
	}
	if got := read(); strings.Contains(got, "canary-text") || !strings.Contains(got, "No such file") {
		t.Errorf("without the grant: %s", got)
	}
}

func TestApprovalCannotComeFromASandbox(t *testing.T) {
	for _, where := range []string{"beside", "inside"} {
		t.Run("state "+where+" the workspace", func(t *testing.T) {
			h := newApprovalHost(t, "shell: {unlisted: allow}")
			if where == "inside" {
				h.state = h.workspace + "/state"
			}
			id := h.ask("fs:delete", "path=sum.go")
			r := h.try("", "--read", binary, "system:shell", "command="+binary+" version && "+binary+" approvals approve "+id+" --state "+h.state)
			if !strings.HasPrefix(r.Stdout, "mitten ") || r.ExitCode != 1 || !strings.HasPrefix(r.Stderr, "mitten: ") {
				t.Errorf("inside: %s", r.whole)
			}
			h.ask("fs:delete", "path=sum.go")
			h.approvals("approve", id)
			h.try("", "fs:delete", "path=sum.go")
		})
	}
}

func TestApprovalIsAskedForGitPushInTheShell(t *testing.T) {
	h := newApprovalHost(t, "")
	h.git("init", "-q", "--bare", "remote.git")
	h.try("", "system:shell", "command=git status")
	h.ask("system:shell", "command=true && git -C . push ./remote.git HEAD:refs/heads/other")
	push := []string{"system:shell", "command=git push ./remote.git HEAD:refs/heads/pushed", "--write", h.workspace + "/remote.git"}
	h.approvals("approve", h.ask(push...))
	if r := h.try("", push...); h.git("-C", "remote.git", "branch", "--format=%(refname:short)") != "pushed" {
		t.Errorf("the approved push: %s", r.whole)
	}
}

func TestRulesSeeThroughSpellingsAndLinks(t *testing.T) {
	h := newApprovalHost(t, `rules:
  - {tool: "fs:write_file", args: {path: "docs/**"}, action: ask}
  - {tool: "fs:*", args: {path: "docs/locked/**"}, action: deny}`)
	h.write(h.workspace+"/docs/locked/a", "kept")
	h.check(os.Symlink("docs", h.workspace+"/manual"))
	h.check(os.Symlink("docs/locked/a", h.workspace+"/alias"))
	h.try("", "fs:write_file", "path=free", "content=x")
	for _, path := range []string{"docs/a", "./docs/../docs/a", "manual/a", h.workspace + "/docs/a"} {
		h.ask("fs_write_file", "path="+path, "content=x")
	}
	for _, path := range []string{"docs/locked/a", "manual/locked/a", "alias"} {
		h.try(tool.Denied, "--yes", "fs_write_file", "path="+path, "content=x")
	}
	h.wantFile("docs/a", "")
	h.wantFile("docs/locked/a", "kept")
}

func TestGuardrailCommandDecides(t *testing.T) {
	h := newApprovalHost(t, "guardrail: {command: [./check]}")
	h.write(h.home+"/check", `#!/bin/sh
case $(cat) in
*forbidden*) echo '{"allow": false, "reasons": [{"code": "name", "message": "not that name"}]}' ;;
*nonsense*) echo perhaps ;;
*crash*) echo '{"allow": true}'; exit 1 ;;
*) echo '{"allow": true}' ;;
esac
`)
	h.check(os.Chmod(h.home+"/check", 0o755))
	h.try("", "fs:write_file", "path=fine", "content=x")
	for name, want := range map[string]string{"forbidden": "not that name", "nonsense": "guardrail failed", "crash": "guardrail failed"} {
		if r := h.try(tool.Denied, "--yes", "fs:write_file", "path="+name, "content=x"); !strings.Contains(r.Error.Message, want) {
			t.Errorf("%s: %s", name, r.whole)
		}
		h.wantFile(name, "")
	}
}
