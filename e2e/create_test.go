//go:build linux

package e2e

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

func TestCreatedToolReachesAnotherProcess(t *testing.T) {
	h := newMCPHost(t)
	run := func(args ...string) (string, error) {
		out, err := h.command(binary, append(args, "--state", h.state)...).CombinedOutput()
		return string(out), err
	}
	var changes atomic.Int32
	agent := h.connectAs("2025-11-25", &mcp.ClientOptions{
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changes.Add(1) },
	})
	_, err := agent.client.ListTools(t.Context(), nil)
	h.check(err)

	const draft = `{"name": "greet", "description": "Greets.", "language": "shell", "parameters": {},
		"source": "echo '{\"stdout\": \"hello\"}'"}`
	if out, err := run("call", "--yes", "tools:create", draft); err != nil || !strings.Contains(out, h.state) {
		t.Fatalf("%v: %s", err, out)
	}
	h.eventually("the client is told", func() bool { return changes.Load() > 0 })
	h.eventually("the tool answers", func() bool { return agent.call("greet", nil).Stdout == "hello" })

	if out, err := run("tools", "remove", "greet", "--user", "another"); err == nil || !strings.Contains(out, "no tool named") {
		t.Errorf("removing it as another user: %v: %s", err, out)
	}
	if out, err := run("tools", "remove", "greet"); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	h.eventually("the tool is gone", func() bool { return agent.call("greet", nil).Error.Code == tool.UnknownTool })
	h.wantClean("after creating a tool")
}

func TestRunCannotChangeToolsDir(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.workspace+"/tools/it/tool.yaml", "description: A test.\nrun: [cat]\n")
	h.write(h.home+"/mitten.yaml", "tools_dir: "+h.workspace+"/tools\n")
	change := []string{"--state", h.state, "--", "sh", "-c", "echo >>tools/it/tool.yaml"}
	h.check(h.command(binary, append([]string{"run"}, change...)...).Run())
	out, err := h.command(binary, append([]string{"run", "--config", h.home + "/mitten.yaml"}, change...)...).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "Read-only") {
		t.Errorf("%v: %s", err, out)
	}
}
