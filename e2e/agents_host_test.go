//go:build linux

package e2e

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// offline reports whether the test is in a network namespace with only loopback. If it is not, it
// runs the test again in one, as an ordinary user, so that no client can reach its vendor.
func offline(t *testing.T) bool {
	const mark = "MITTEN_TEST_OFFLINE"
	if os.Getenv("MITTEN_TEST_AGENTS") == "" || os.Getenv("MITTEN_TEST_CLIENTS") == "" {
		t.Skip("the agents are not installed; scripts/test does that")
	}
	if os.Getenv(mark) != "" {
		if devices, err := net.Interfaces(); err != nil || slices.ContainsFunc(devices, func(d net.Interface) bool { return d.Flags&net.FlagUp != 0 }) {
			t.Fatalf("this is no fresh network namespace: %v, %v", devices, err)
		} else if err := raiseLoopback(); err != nil {
			t.Fatal(err)
		}
		return true
	}
	again := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run", "^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	again.Env = append(os.Environ(), mark+"=1", "MITTEN_TEST_BINARY="+binary)
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getgid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
	}
	if out, err := again.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name())) {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	device, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	device.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, device)
}

// installAgents puts the agents, a Node that suits them and Mitten on the host's PATH.
func (h *mcpHost) installAgents() {
	h.check(os.MkdirAll(h.outside+"/bin", 0o755))
	h.check(os.Symlink(binary, h.outside+"/bin/mitten"))
	// Claude Code would keep a folder in /tmp that the next user's run refuses.
	h.env = append(h.env, "TMPDIR="+h.TempDir(), "PATH="+strings.Join([]string{
		h.outside + "/bin", os.Getenv("MITTEN_TEST_AGENTS") + "/bin", os.Getenv("MITTEN_TEST_CLIENTS") + "/node/bin", os.Getenv("PATH"),
	}, string(filepath.ListSeparator)))
}

// A conversation is a real client at work, with the test as its model.
type conversation struct {
	*mcpHost
	model *scriptedModel
	// last is what the model was last sent.
	last   turn
	output bytes.Buffer
	ended  chan struct{}
	err    error
}

func newModel(v vendor) *scriptedModel {
	return &scriptedModel{vendor: v, turns: make(chan turn), moves: make(chan move)}
}

// converse runs a script that starts a client, and waits for the first turn.
func (h *mcpHost) converse(model *scriptedModel, script string) *conversation {
	h.Helper()
	c := &conversation{mcpHost: h, model: model, ended: make(chan struct{})}
	client := h.command("setpriv", "--ambient-caps=-all", "--inh-caps=-all", "bash", "-ec", script)
	client.Stdout, client.Stderr, client.WaitDelay = &c.output, &c.output, 10*time.Second
	client.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	h.check(client.Start())
	go func() {
		defer close(c.ended)
		c.err = client.Wait()
	}()
	h.Cleanup(func() {
		select {
		case <-c.ended:
		default:
			_ = syscall.Kill(-client.Process.Pid, syscall.SIGKILL) // it may just have ended
			<-c.ended
		}
		close(model.moves)
		if h.Failed() {
			h.Logf("the client ended with %v, and printed:\n%s", c.err, &c.output)
		}
	})
	c.listen()
	return c
}

// agentHang only turns a hang into a failure.
const agentHang = 4 * time.Minute

func (c *conversation) listen() {
	c.Helper()
	select {
	case c.last = <-c.model.turns:
	case <-c.ended:
		c.Fatal("the client ended before the model did")
	case <-time.After(agentHang):
		c.Fatal("the client sent the model nothing")
	}
}

// call has the model call a tool, and returns the text that it is sent back, which must hold each of want.
func (c *conversation) call(name string, args object, want ...string) string {
	c.Helper()
	if !slices.Contains(c.last.tools, name) {
		c.Fatalf("the model was not offered %s, but %v", name, c.last.tools)
	}
	return c.callUnlisted(name, args, want...)
}

// callUnlisted is call for a tool that the client may keep behind its search.
func (c *conversation) callUnlisted(name string, args object, want ...string) string {
	c.Helper()
	c.model.moves <- move{name: name, args: args}
	c.listen()
	for _, text := range want {
		if !strings.Contains(c.last.text, text) {
			c.Errorf("%s %v: the model was not sent %q, but %d bytes:\n%.3000s", name, args, text, len(c.last.text), c.last.text)
		}
	}
	return c.last.text
}

func (c *conversation) finish() {
	c.Helper()
	c.model.moves <- move{}
	select {
	case <-c.ended:
		c.check(c.err)
	case <-time.After(agentHang):
		c.Fatal("the client did not end")
	}
}
