//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// serveOnASmallDisk mounts a tmpfs on the state folder, as smallDisk does, and prints three tokens and then the log.
const serveOnASmallDisk = `
state=$1 mitten=$2
mount -t tmpfs -o size=400m tmpfs "$state" || exit
set -- unshare --map-user=1000 --map-group=1000 "$mitten"
for user in hog sly calm; do "$@" token create --user $user --state "$state"; done
exec "$@" serve --listen 127.0.0.1:0 --state "$state" --workspace "$PWD" 2>&1
`

func TestAWriterIsStoppedBeforeTheDiskIsFull(t *testing.T) {
	h := newMCPHost(t)
	h.check(os.Mkdir(h.state, 0o700))
	d := &daemon{mcpHost: h, web: new(http.Client), cmd: h.command("sh", "-c", serveOnASmallDisk, "sh", h.state, binary)}
	d.cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWUSER,
		Unshareflags: syscall.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	stdout, err := d.cmd.StdoutPipe()
	h.check(err)
	h.check(d.cmd.Start())
	t.Cleanup(func() {
		_ = d.cmd.Process.Kill()
		_ = d.cmd.Wait()
	})
	var hog, sly, calm string
	var listening struct{ URL string }
	out := bufio.NewReader(stdout)
	_, err = fmt.Fscan(out, &hog, &sly, &calm)
	h.check(err)
	h.check(json.NewDecoder(out).Decode(&listening))
	d.url = listening.URL
	go func() { _, _ = io.Copy(io.Discard, out) }()
	call := func(tool, line string) string {
		return fmt.Sprintf(`{"tool": %q, "arguments": {"command": %q}}`, tool, line)
	}
	shell := func(line string) string { return call("system:shell", line) }

	d.want(calm, "CallTool", call("process:start", "sleep 300"), `"p1"`)
	// On another disk, so that its owner has no part in filling this one.
	h.check(os.WriteFile(filepath.Join(h.workspace, "dear"), bytes.Repeat([]byte("x"), 7<<20), 0o644))
	d.want(sly, "CreateSession", fmt.Sprintf(`{"name": "host", "folder": %q}`, h.workspace), `"host"`)
	d.want(hog, "CallTool", shell("head -c 100M /dev/zero > fits && echo done"), `"stdout":"done`)
	d.want(hog, "CallTool", shell("head -c 1G /dev/zero > big"), "disk is nearly full")
	d.want(hog, "CallTool", shell("true"), "limit_exceeded")
	d.want(calm, "CallTool", shell("head -c 1M /dev/zero > mine && echo done"), `"stdout":"done`)
	d.want(calm, "CallTool", `{"tool": "process:list"}`, "p1 is running")
	// Another's deletion can still be undone, also once the second has passed within which files are measured.
	inHost := func(line string) string { return `{"session": "host", ` + shell(line)[1:] }
	d.want(sly, "CallTool", inHost("rm dear"), `"deleted":1`)
	d.want(sly, "CallTool", inHost("sleep 1.5"), `"ok":true`)
	d.want(sly, "Undo", `{"session": "host"}`, `"created":1`)

	d.want(hog, "CloseSession", `{"session": "default"}`, "{}")
	d.want(hog, "CallTool", shell("echo done"), `"stdout":"done`)

	// No measure finds a deleted file. Its writer is stopped all the same, which frees it.
	got := d.post(sly, "CallTool", shell("exec 3> hidden; rm hidden; head -c 1G /dev/zero >&3; sleep 50"))
	if !strings.Contains(got, "disk is nearly full") {
		t.Errorf("the writer of a deleted file got %s", got)
	}
	for deadline := time.Now().Add(time.Minute); !strings.Contains(got, `"ok":true`); time.Sleep(50 * time.Millisecond) {
		if got = d.post(calm, "CallTool", shell("true")); time.Now().After(deadline) {
			t.Fatalf("the disk stays full: %s", got)
		}
	}
}
