//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/tool"
)

// mcpHost is a user's machine in miniature: a home folder, a repository, and a
// folder beside it.
type mcpHost struct {
	*testing.T
	home, workspace, outside, state string
	env                             []string
}

func newMCPHost(t *testing.T) *mcpHost {
	// The sandbox has a /tmp of its own, which would hide a canary there even
	// if the rest of the host showed through.
	root, err := os.MkdirTemp("/var/tmp", "mitten-e2e")
	if err != nil {
		root = t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(root) })
	h := &mcpHost{T: t, home: root + "/home", workspace: root + "/project", outside: root + "/project-old", state: root + "/state"}
	h.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + h.home, "LANG=C.UTF-8"}
	h.write(h.home+"/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
	h.write(h.workspace+"/go.mod", "module example.com/sum\n\ngo 1.21\n")
	h.write(h.workspace+"/sum.go", "package sum\n\nfunc Sum(a, b int) int { return a - b }\n")
	h.write(h.workspace+"/sum_test.go", `package sum

import "testing"

func TestSum(t *testing.T) {
	if got := Sum(2, 3); got != 5 {
		t.Fatalf("Sum(2, 3) = %d", got)
	}
}
`)
	h.git("init", "-q")
	h.git("add", "-A")
	h.git("commit", "-qm", "Start")
	return h
}

func (h *mcpHost) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *mcpHost) write(path, text string) {
	h.Helper()
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(text), 0o644))
}

func (h *mcpHost) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = h.workspace, h.env
	return cmd
}

func (h *mcpHost) git(args ...string) string {
	h.Helper()
	out, err := h.command("git", args...).CombinedOutput()
	if err != nil {
		h.Fatalf("git %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (h *mcpHost) wantClean(when string) {
	h.Helper()
	if status := h.git("status", "--porcelain", "--ignored"); status != "" {
		h.Errorf("git status %s:\n%s", when, status)
	}
}

// eventually waits for what another process does. The limit only turns a hang
// into a failure.
func (h *mcpHost) eventually(what string, holds func() bool) {
	h.Helper()
	for limit := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			h.Fatalf("gave up waiting until %s", what)
		}
	}
}

// reservePort returns a port on loopback for a server that cannot pick its own. A socket stays bound to it
// without listening, so the kernel gives it to nobody else, while a server with SO_REUSEADDR can still listen there.
func (h *mcpHost) reservePort() string {
	h.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	h.check(err)
	h.Cleanup(func() { unix.Close(fd) })
	h.check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	h.check(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(fd)
	h.check(err)
	return strconv.Itoa(bound.(*unix.SockaddrInet4).Port)
}

// mcpAgent is a client of one mitten mcp.
type mcpAgent struct {
	*mcpHost
	client *mcp.ClientSession
	server *exec.Cmd
	wait   func() error
	// stdin and stdout are the client's ends of the server's streams.
	stdin, stdout *os.File
}

// connect starts a server that asks about no command, so that the sandbox
// alone decides what a test can reach.
func (h *mcpHost) connect(flags ...string) *mcpAgent {
	h.Helper()
	config := h.home + "/mitten.yaml"
	h.write(config, "shell: {unlisted: allow}\n")
	return h.connectAs("", nil, append([]string{"--config", config}, flags...)...)
}

// connectAs starts a server for a client with those options. An empty version is the newest.
func (h *mcpHost) connectAs(version string, options *mcp.ClientOptions, flags ...string) *mcpAgent {
	h.Helper()
	server := h.command(binary, append([]string{"mcp", "--state", h.state}, flags...)...)
	serverIn, stdin, err := os.Pipe()
	h.check(err)
	stdout, serverOut, err := os.Pipe()
	h.check(err)
	server.Stdin, server.Stdout, server.Stderr = serverIn, serverOut, os.Stderr
	h.check(errors.Join(server.Start(), serverIn.Close(), serverOut.Close()))
	a := &mcpAgent{mcpHost: h, server: server, wait: sync.OnceValue(server.Wait), stdin: stdin, stdout: stdout}
	h.Cleanup(func() {
		stdin.Close()
		_ = a.wait()
	})
	a.client, err = mcp.NewClient(&mcp.Implementation{Name: "e2e"}, options).
		Connect(h.Context(), &mcp.IOTransport{Reader: stdout, Writer: stdin}, &mcp.ClientSessionOptions{ProtocolVersion: version})
	h.check(err)
	return a
}

// mcpReply is the part of a result that these tests read.
type mcpReply struct {
	Stdout, Stderr string
	ExitCode       int `json:"exit_code"`
	Error          tool.Error
	// whole is all that the model would see.
	whole string
}

func (a *mcpAgent) call(name string, args map[string]any) mcpReply {
	a.Helper()
	result, err := a.client.CallTool(a.Context(), &mcp.CallToolParams{Name: name, Arguments: args})
	a.check(err)
	whole, err := json.Marshal(result)
	a.check(err)
	var wire struct{ StructuredContent mcpReply }
	a.check(json.Unmarshal(whole, &wire))
	wire.StructuredContent.whole = string(whole)
	return wire.StructuredContent
}

// shell fails the test unless the command ran, whatever its exit code.
func (a *mcpAgent) shell(command string) mcpReply {
	a.Helper()
	reply := a.call("system_shell", map[string]any{"command": command})
	if reply.Error.Code != "" {
		a.Fatalf("%s: %s", command, reply.whole)
	}
	return reply
}
