//go:build linux

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// commandLine is "" for a process that has ended.
func commandLine(pid string) string {
	text, _ := os.ReadFile("/proc/" + pid + "/cmdline")
	return strings.TrimSpace(strings.ReplaceAll(string(text), "\x00", " "))
}

// descendants maps the processes under the server to their command lines.
func (a *mcpAgent) descendants() map[string]string {
	children := map[string][]string{}
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		status, _ := os.ReadFile(file)
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		parent, _, _ := strings.Cut(rest, "\n")
		children[parent] = append(children[parent], filepath.Base(filepath.Dir(file)))
	}
	found := map[string]string{}
	for queue := children[strconv.Itoa(a.server.Process.Pid)]; len(queue) > 0; queue = slices.Concat(queue[1:], children[queue[0]]) {
		found[queue[0]] = commandLine(queue[0])
	}
	return found
}

func (a *mcpAgent) sleepers() (n int) {
	for _, command := range a.descendants() {
		if command == "sleep 987" {
			n++
		}
	}
	return n
}

// startSleepers leaves a call in progress, with a daemon that has forked twice
// and left its terminal session.
func (a *mcpAgent) startSleepers(ctx context.Context) {
	go func() {
		// The caller cuts this call short, so it always fails.
		_, _ = a.client.CallTool(ctx, &mcp.CallToolParams{
			Name:      "system_shell",
			Arguments: map[string]any{"command": "(setsid sleep 987 >/dev/null 2>&1 &); sleep 987; echo woke"},
		})
	}()
	a.eventually("both sleepers run", func() bool { return a.sleepers() == 2 })
}

var waysToEnd = map[string]func(*mcpAgent) error{
	"SIGKILL": func(a *mcpAgent) error { return a.server.Process.Kill() },
	"SIGTERM": func(a *mcpAgent) error { return a.server.Process.Signal(syscall.SIGTERM) },
	"EOF":     func(a *mcpAgent) error { return a.stdin.Close() },
}

func TestMCPLeavesNothingBehind(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			h := newMCPHost(t)
			agent := h.connect()
			if r := agent.shell("git status --porcelain --ignored"); r.ExitCode != 0 || r.Stdout != "" {
				t.Errorf("git status inside: %s", r.whole)
			}
			agent.startSleepers(t.Context())
			h.wantClean("during a call")
			processes := agent.descendants()

			h.check(end(agent))
			if err := agent.wait(); err != nil && name == "EOF" {
				t.Errorf("the server ended with %v", err)
			}
			for pid, command := range processes {
				h.eventually(command+" has ended", func() bool { return commandLine(pid) == "" })
			}
			h.wantClean("afterwards")

			folders := func() []string {
				found, _ := filepath.Glob(h.state + "/sessions/*")
				return found
			}
			if name == "SIGKILL" {
				if len(folders()) != 1 {
					t.Errorf("control: session folders %v", folders())
				}
				h.connect()
			}
			if left := folders(); len(left) != 0 {
				t.Errorf("session folders remain: %v", left)
			}
		})
	}
}

func TestMCPCancellationStopsTheCommand(t *testing.T) {
	agent := newMCPHost(t).connect()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	agent.startSleepers(ctx)
	cancel()
	agent.eventually("the sleepers have ended", func() bool { return agent.sleepers() == 0 })
	if r := agent.shell("echo next"); r.Stdout != "next\n" {
		t.Errorf("the next call: %s", r.whole)
	}
}

func TestMCPStreamIsNotTheChilds(t *testing.T) {
	agent := newMCPHost(t).connect()
	if r := agent.call("system_shell", map[string]any{"command": "cat; echo end", "stdin": "given\n"}); r.Stdout != "given\nend\n" {
		t.Errorf("control: %s", r.whole)
	}
	if r := agent.shell("cat; echo end"); r.Stdout != "end\n" {
		t.Errorf("with no stdin: %s", r.whole)
	}
	held := agent.shell("ls -l /proc/[0-9]*/fd/")
	if !strings.Contains(held.Stdout, " 1 -> ") {
		t.Fatalf("control: no descriptor is listed: %s", held.whole)
	}
	for _, end := range []*os.File{agent.stdin, agent.stdout} {
		info, err := end.Stat()
		agent.check(err)
		if pipe := "pipe:[" + strconv.FormatUint(info.Sys().(*syscall.Stat_t).Ino, 10) + "]"; strings.Contains(held.Stdout, pipe) {
			t.Errorf("a command holds the MCP stream %s:\n%s", pipe, held.Stdout)
		}
	}
}
