//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// effect makes a call that leaves a file of that name in the workspace.
func (a *mcpAgent) effect(name string, byShell bool) error {
	params := &mcp.CallToolParams{Name: "fs_write_file", Arguments: map[string]any{"path": name, "content": "x"}}
	if byShell {
		params = &mcp.CallToolParams{Name: "system_shell", Arguments: map[string]any{"command": "touch " + name}}
	}
	result, err := a.client.CallTool(a.Context(), params)
	if err == nil && result.IsError {
		return fmt.Errorf("%s failed: %v", name, result.StructuredContent)
	}
	return err
}

// oneShot is a process that makes one such call.
func (h *mcpHost) oneShot(name string) *exec.Cmd {
	return h.command(binary, "call", "--state", h.state, "fs:write_file", "path="+name, "content=x")
}

func TestAuditSurvivesKills(t *testing.T) {
	h, random := newMCPHost(t), rand.New(rand.NewPCG(1, 2))
	// The points scale with this machine's pace, so that they cover a whole process.
	start := time.Now()
	h.check(h.oneShot("pace").Run())
	lifetime := time.Since(start)

	effects, cutShort := 0, 0
	// Each round has a new state folder, so that kills hit its creation too.
	for round := range 10 {
		h.state = fmt.Sprint(h.outside, "/state-", round)
		for run := range 10 {
			name := fmt.Sprintf("made-%d-%d", round, run)
			if run%2 == 0 {
				cmd := h.oneShot(name)
				h.check(cmd.Start())
				time.Sleep(time.Duration(random.Float64() * float64(lifetime)))
				h.check(cmd.Process.Kill())
				_ = cmd.Wait()
			} else {
				h.connect().killAmidCalls(name, time.Duration(random.Float64()*float64(lifetime)/2))
			}
		}
		recorded := map[string]bool{}
		for _, r := range h.trail() {
			recorded[r.Arguments.Path+strings.TrimPrefix(r.Arguments.Command, "touch ")] = true
			if r.Outcome == "started" {
				cutShort++
			}
		}
		made, err := filepath.Glob(fmt.Sprintf("%s/made-%d-*", h.workspace, round))
		h.check(err)
		for _, path := range made {
			if effects++; !recorded[filepath.Base(path)] {
				t.Errorf("%s was made by a call that is not on record", path)
			}
		}
	}
	if t.Logf("%d effects, %d calls cut short", effects, cutShort); effects == 0 || cutShort == 0 {
		t.Error("no kill came in the middle of the work")
	}
}

// killAmidCalls kills the server that long after the first of an endless row of calls.
func (a *mcpAgent) killAmidCalls(prefix string, after time.Duration) {
	a.check(a.effect(prefix, false))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := 0; a.effect(fmt.Sprint(prefix, "-", n), n%4 == 3) == nil; {
			n++
		}
	}()
	time.Sleep(after)
	a.check(a.server.Process.Kill())
	_ = a.wait()
	<-done
}

// smallDisk mounts a tmpfs on the state folder, where only the script sees it.
// Mitten then runs as an ordinary user, since root would need more than one id.
const smallDisk = `
state=$1 mitten=$2
mount -t tmpfs -o size=1m tmpfs "$state" || exit
mitten() { unshare --map-user=1000 --map-group=1000 "$mitten" "$@" --state "$state"; }
try() { echo "== $1"; mitten call --json fs:write_file path="$1" content=x; }
fill() { cat /dev/zero >"$state/filler" 2>/dev/null; }

fill; try unborn; rm "$state/filler"
try before
fill; try closed; rm "$state/filler"

# A follower keeps the file open, so now it is the write itself that fails.
mkfifo lines
unshare --map-user=1000 --map-group=1000 "$mitten" audit --follow --state "$state" >lines &
exec 3<lines; read -r _ <&3
fill; try open; rm "$state/filler"
kill $!; wait $!

try after
mitten audit verify
`

func TestAuditOnAFullDiskRefusesTheCall(t *testing.T) {
	h := newMCPHost(t)
	h.check(os.Mkdir(h.state, 0o700))
	cmd := h.command("sh", "-c", smallDisk, "sh", h.state, binary)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWUSER,
		Unshareflags: syscall.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("ok: 2 calls")) {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, full := range map[string]bool{"unborn": true, "before": false, "closed": true, "open": true, "after": false} {
		_, said, _ := strings.Cut(string(out), "== "+name+"\n")
		said, _, _ = strings.Cut(said, "== ")
		_, err := os.Stat(h.workspace + "/" + name)
		refused := strings.Contains(said, `"unavailable"`) && strings.Contains(said, h.state+"/state.db: the disk is full")
		if ran := err == nil; ran == full || refused != full {
			t.Errorf("%s: the tool ran: %v; Mitten said: %s", name, ran, said)
		}
	}
}
