//go:build linux

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// lastingCode runs as a Python tool, in an MCP server and in the REPL.
const lastingCode = `import os, signal, socket, subprocess, time
kept = []
def act(how: str = "daemon", port: int = 0) -> dict:
    """Act."""
    if how == "daemon":
        subprocess.run("setsid sleep 987 >/dev/null &", shell=True)
    elif how == "child":
        kept.append(subprocess.Popen(["sleep", "987"]))
    elif how == "dial":
        socket.create_connection(("localhost", port)).close()
    elif how in ("hang", "deaf"):
        if how == "deaf":
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        subprocess.run(["sleep", "987"])
    elif how == "lock":
        os.mkdir("/tmp/lock")
        try:
            subprocess.run(["sleep", "987"])
        finally:
            os.rmdir("/tmp/lock")
    elif how in ("burn", "blaze"):
        end = time.process_time() + (0.3 if how == "burn" else 5)
        while time.process_time() < end: pass
    return {"children": len(kept), "locked": os.path.exists("/tmp/lock")}
`

const lastingServer = `import json, sys
from acts import act
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] == "initialize":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "act", "description": "Act.", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call":
        try:
            reply = {"result": {"content": [], "structuredContent": act(**request["params"].get("arguments") or {})}}
        except OSError as error:
            reply = {"result": {"content": [{"type": "text", "text": str(error)}], "isError": True}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
`

// connectLasting offers lastingCode in all three ways, under one policy. The
// server runs behind a launcher, as one from npx does.
func (h *mcpHost) connectLasting(policy string) *mcpAgent {
	h.write(h.workspace+"/acts.py", lastingCode)
	h.write(h.home+"/code/acts.py", lastingCode)
	h.write(h.home+"/code/main.py", lastingServer)
	return h.connectWith(strings.ReplaceAll(`policy: POLICY
tools: [{name: act, use: "acts:act", path: ./code, python: /usr/bin/python3, policy: POLICY}]
mcp_servers: {s: {command: sh, args: [-c, "/usr/bin/python3 main.py; exit"], cwd: ./code, policy: POLICY}}
`, "POLICY", policy))
}

var lastingTools = []string{"act", "s_act", "repl_run"}

func actArgs(name, how string, port int) map[string]any {
	if name == "repl_run" {
		return map[string]any{"language": "python", "code": fmt.Sprintf("from acts import act; act(%q, %d)", how, port)}
	}
	return map[string]any{"how": how, "port": port}
}

func TestWhatALastingProcessLeavesIsAdopted(t *testing.T) {
	agent := newMCPHost(t).connectLasting("{}")
	for _, name := range lastingTools {
		for _, how := range []string{"daemon", "child"} {
			agent.wantAdoption(name, actArgs(name, how, 0))
		}
		if reply := agent.call(name, actArgs(name, "nothing", 0)); !strings.Contains(reply.whole, `"children":2`) && !strings.Contains(reply.whole, `'children': 2`) {
			t.Errorf("%s has lost its state: %s", name, reply.whole)
		}
	}
}

func TestACallThatIsCutShortSparesWhatEarlierOnesLeft(t *testing.T) {
	t.Parallel()
	agent := newMCPHost(t).connectLasting("{}")
	// The REPL's interpreter survives the first of its two. The others are killed.
	for i, c := range [][2]string{{"act", "hang"}, {"repl_run", "hang"}, {"repl_run", "deaf"}} {
		name, earlier := c[0], i+1
		agent.process(name, actArgs(name, "child", 0))
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_, _ = agent.client.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: actArgs(name, c[1], 0)}) // it is cancelled
		}()
		agent.eventually("the call's own child runs", func() bool { return agent.sleepers() == earlier+1 })
		cancel()
		agent.process(name, actArgs(name, "nothing", 0)) // it waits for its turn
		agent.eventually("that child has ended", func() bool { return agent.sleepers() <= earlier })
		if listed := agent.runningJobs(); agent.sleepers() != earlier || len(listed) != earlier {
			t.Fatalf("%s: %d run and %v are listed, want %d", c, agent.sleepers(), listed, earlier)
		}
	}
}

func TestCPUTimeBindsEachCallToALastingProcess(t *testing.T) {
	agent := newMCPHost(t).connectLasting("{limits: {cpu_time: 1s}}")
	for _, name := range lastingTools {
		for range 4 { // together they pass the limit
			agent.process(name, actArgs(name, "burn", 0))
		}
		if reply := agent.call(name, actArgs(name, "blaze", 0)); !strings.Contains(reply.Error.Message, "cpu_time") {
			t.Errorf("%s gave %s", name, reply.whole)
		}
		agent.process(name, actArgs(name, "nothing", 0))
	}
}

func TestACancelledPythonToolCleansUp(t *testing.T) {
	agent := newMCPHost(t).connectLasting("{}")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = agent.client.CallTool(ctx, &mcp.CallToolParams{Name: "act", Arguments: actArgs("act", "lock", 0)}) // it is cancelled
	}()
	agent.eventually("the tool holds its lock", func() bool { return agent.sleepers() == 1 })
	cancel()
	if reply := agent.call("act", actArgs("act", "nothing", 0)); !strings.Contains(reply.whole, `"locked":false`) {
		t.Errorf("got %s", reply.whole)
	}
}

func TestEachCallToALastingProcessRecordsItsHosts(t *testing.T) {
	h := newMCPHost(t)
	var ports [2]int
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		h.check(err)
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	open, shut := ports[0], ports[1]
	agent := h.connectLasting(fmt.Sprintf(`{network: ["localhost:%d"]}`, open))
	var want, got []string
	for _, name := range lastingTools {
		for range 2 {
			agent.process(name, actArgs(name, "dial", open))
			if reply := agent.call(name, actArgs(name, "dial", shut)); !strings.Contains(reply.whole, "policy.network") {
				t.Errorf("%s does not explain the refusal: %s", name, reply.whole)
			}
			agent.process(name, actArgs(name, "nothing", 0))
			want = append(want, fmt.Sprintf("[localhost:%d] []", open), fmt.Sprintf("[] [localhost:%d]", shut), "[] []")
		}
	}
	for _, r := range h.trail() {
		got = append(got, fmt.Sprint(r.Reached, r.Refused))
	}
	if !slices.Equal(got, want) {
		t.Errorf("reached and refused:\n got %q\nwant %q", got, want)
	}
}

func TestAFigureArrivesOverMCP(t *testing.T) {
	python := os.Getenv("MITTEN_TEST_PYTHON")
	if python == "" {
		t.Skip("MITTEN_TEST_PYTHON is not set: run scripts/test")
	}
	h, venv := newMCPHost(t), filepath.Dir(filepath.Dir(python))
	h.check(os.Symlink(venv, h.workspace+"/.venv"))
	result, err := h.connect("--read", venv).client.CallTool(t.Context(), &mcp.CallToolParams{Name: "repl_run", Arguments: map[string]any{
		"language": "python", "code": "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nplt.show()",
	}})
	h.check(err)
	image, ok := result.Content[len(result.Content)-1].(*mcp.ImageContent)
	if !ok || image.MIMEType != "image/png" {
		t.Fatalf("got %+v", result.StructuredContent)
	}
	_, err = png.Decode(bytes.NewReader(image.Data))
	h.check(err)
}
