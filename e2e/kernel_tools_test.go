//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
)

// kernelCode tells the kernels apart: only gVisor mounts its root by 9p, and only a microVM by virtio-fs.
const kernelCode = `def act() -> dict:
    """Name the kernel."""
    mounts = open("/proc/mounts").read()
    return {"kernel": "gVisor" if " / 9p " in mounts else "microVM" if " / virtiofs " in mounts else "host"}
`

// offerKernelTools writes a custom tool, a Python tool and an MCP server, each with this key, and returns their config.
func (h *mcpHost) offerKernelTools(key string) string {
	h.write(h.home+"/code/acts.py", kernelCode)
	h.write(h.home+"/code/main.py", lastingServer)
	h.write(h.home+"/tools/kernel/acts.py", kernelCode)
	h.write(h.home+"/tools/kernel/tool.yaml", `{name: kernel, description: Name the kernel.,
  run: [/usr/bin/python3, -c, "import acts, json; print(json.dumps(acts.act()))"], `+key+"}")
	return strings.ReplaceAll(`tools_dir: ./tools
tools: [{name: act, use: "acts:act", path: ./code, python: /usr/bin/python3, KEY}]
mcp_servers: {s: {command: /usr/bin/python3, args: [main.py], cwd: ./code, start_timeout: 5m, KEY}}
`, "KEY", key)
}

func (a *mcpAgent) wantKernel(kernel string, tools ...string) {
	a.Helper()
	for _, name := range tools {
		if reply := a.call(name, nil); !strings.Contains(reply.whole, `"kernel":"`+kernel+`"`) {
			a.Errorf("%s should run on %s: %s", name, kernel, reply.whole)
		}
	}
}

// useEveryTool calls each kind of tool under a config that chooses another kernel, which the host sees as a process
// of that name. Further checks can share the session, in more.
func useEveryTool(t *testing.T, isolation, limits, kernel, process string, more func(*mcpAgent)) {
	h := newNetworkHost(t, "curl")
	h.env = append(h.env, "PATH=/usr/bin:/bin")
	h.write(h.workspace+"/.env", "KEY=canary")
	own, other := h.serve("svc.test", http.HandlerFunc(greet)), h.serve("other.test", http.HandlerFunc(greet))
	flags := h.configure(true)
	config, err := os.ReadFile(flags[1])
	h.check(err)
	session := strings.Replace(string(config), "policy:\n", "policy:\n  limits: "+limits+"\n", 1)
	h.write(flags[1], session+isolation+h.offerKernelTools("policy: {limits: "+limits+"}"))
	a := h.connectAs("", nil, flags...)
	want := func(name string, args map[string]any, text string) {
		t.Helper()
		if reply := a.call(name, args); !strings.Contains(reply.whole, text) {
			t.Errorf("%s %v lacks %q: %s", name, args, text, reply.whole)
		}
	}
	type args = map[string]any

	want("fs_write_file", args{"path": "new/acts.py", "content": kernelCode + "# draft"}, `"success":true`)
	want("fs_str_replace", args{"path": "new/acts.py", "old_str": "draft", "new_str": "final"}, `"replacements":1`)
	want("fs_read_file", args{"path": "new/acts.py"}, "# final")
	want("fs_grep", args{"pattern": "# final"}, "new/acts.py")
	want("fs_glob", args{"pattern": "**/*.py"}, "new/acts.py")
	want("fs_list_dir", nil, "sum_test.go")
	want("fs_read_file", args{"path": ".env"}, `"code":"denied"`)
	want("fs_write_file", args{"path": ".git/config", "content": "[core]\nfsmonitor = x\n"}, `"code":"denied"`)
	if saved, _ := os.ReadFile(h.workspace + "/new/acts.py"); !strings.HasSuffix(string(saved), "# final") {
		t.Errorf("the host has %q", saved)
	}
	want("git_commit", args{"message": "Add acts", "paths": []string{"new"}}, "Add acts")
	want("repl_run", args{"language": "python", "code": "from new.acts import act"}, `"state_kept":true`)
	want("repl_run", args{"language": "python", "code": "act()"}, kernel)
	a.wantKernel(kernel, "kernel", "act", "s_act")

	for _, server := range []*networkServer{own, other} {
		got, seen := a.succeeds(`curl -fsS -H "Authorization: Bearer $API_TOKEN" `+server.url), server.received()
		if got != "hello" || len(seen) != 1 || (seen[0] == h.token) != (server == own) {
			t.Errorf("%s said %q, and received %q", server.url, got, seen)
		}
	}
	want("system_shell", args{"command": "curl -s https://unlisted.test"}, "--net unlisted.test")
	if more != nil {
		more(a)
	}

	server := a.process("process_start", args{"command": "trap '' TERM; " + fileServer, "publish": []int{8000}})
	a.process("process_output", args{"id": server.ID, "wait_seconds": 60})
	h.wantServed(server.Ports["8000"])
	if left := a.process("system_shell", args{"command": "setsid sleep 987 &"}).Left; len(left) != 1 {
		t.Errorf("left running: %v", left)
	}

	processes := a.descendants()
	if !strings.Contains(fmt.Sprint(processes), process) {
		t.Fatalf("control: no %s among %v", process, processes)
	}
	h.check(a.server.Process.Kill())
	_ = a.wait() // a signal is an error
	for pid, command := range processes {
		h.eventually(command+" has ended", func() bool { return commandLine(pid) == "" && !h.hasMounts(pid) })
	}
	h.wantUnpublished(server.Ports["8000"])
}
