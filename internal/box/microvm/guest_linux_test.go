//go:build amd64

package microvm_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/policy"
)

func bash(t *testing.T, b *box.Box, script string) (string, box.Exit) {
	t.Helper()
	var out strings.Builder
	p, err := b.Spawn(t.Context(), box.Command{Args: []string{"bash", "-c", script}, Stdout: &out, Stderr: &out, Timeout: 5 * time.Minute})
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	exit, err := p.Wait()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return strings.TrimSpace(out.String()), exit
}

func TestAGuest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := policy.ForTools(dir).Hide("later")
	p.Limits.Memory, p.Limits.Tmp, p.Limits.CPUs = 256*policy.MiB, policy.MiB, 1
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("outside")) }))
	defer outside.Close()
	port := outside.Listener.Addr().(*net.TCPAddr).Port
	p.Network.Allow, p.Hosts = []policy.Destination{{Host: "svc.test", Port: port}}, map[string]string{"svc.test": "127.0.0.1"}
	o := options(t)
	o.Refused = []protect.Glob{{Pattern: dir + "/*.ruled", Refusal: protect.Refusal{Kind: protect.Ruled, Why: "a rule"}}}
	b := start(t, p, o)
	says := func(t *testing.T, script string, wants ...string) box.Exit {
		t.Helper()
		got, exit := bash(t, b, script)
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("%s: %q lacks %q", script, got, want)
			}
		}
		return exit
	}

	t.Run("has its own kernel, the user's id, no network device and the policy's size", func(t *testing.T) {
		_, release, _ := strings.Cut(o.MicroVM.Kernel, "vmlinuz-")
		says(t, `echo "$(uname -r) user=$UID cpus=$(nproc) devices=$(grep -c : /proc/net/dev)."; grep CapEff /proc/self/status; : </proc/kallsyms`,
			release+" user="+strconv.Itoa(os.Geteuid())+" cpus=1 devices=1.", "0000000000000000", "kallsyms: Permission denied")
		got, _ := bash(t, b, "read -r _ n _ </proc/meminfo; echo $((n / 1024))")
		if n, _ := strconv.Atoi(got); n < 256 || n > 520 {
			t.Errorf("it has %s MiB", got)
		}
	})
	t.Run("keeps commands from PID 1's limits", func(t *testing.T) {
		says(t, `prlimit --pid $$ --nofile=64 && echo lowered; prlimit --pid 1 --nofile=64`, "lowered", "not permitted")
	})
	t.Run("sees the host's changes at once", func(t *testing.T) {
		write(t, dir+"/a", "first")
		write(t, dir+"/gone/b", "there")
		says(t, `echo $(<a) $(<gone/b) *; test -e new`, "first there a gone")
		before, err := os.Stat(dir + "/a")
		write(t, dir+"/a", "other") // with the same size and time
		write(t, dir+"/new", "fresh")
		if err := errors.Join(err, os.Chtimes(dir+"/a", before.ModTime(), before.ModTime()), os.RemoveAll(dir+"/gone")); err != nil {
			t.Fatal(err)
		}
		says(t, `echo $(<a) $(<new) *; test -e gone/b || echo missing`, "other fresh a new\nmissing")
	})
	t.Run("meets a new guard at once", func(t *testing.T) {
		says(t, `echo mine >later && echo wrote`, "wrote")
		says(t, `echo $(<later)`, "Permission denied")
	})
	t.Run("is refused protected names and ruled paths, with denials", func(t *testing.T) {
		exit := says(t, `echo >free && echo wrote; echo >.mcp.json; echo >x.ruled`, "wrote", ".mcp.json: Read-only", "x.ruled: Read-only")
		if len(exit.Denials) != 2 || exit.Denials[0].Kind != "protected" || exit.Denials[1].Kind != "rule" {
			t.Errorf("the denials are %+v", exit.Denials)
		}
	})
	t.Run("runs programs and shares mappings in a writable folder", func(t *testing.T) {
		says(t, `cp /bin/echo . && ./echo ran; /usr/bin/python3 -ISc 'import mmap; f = open("a", "r+b"); m = mmap.mmap(f.fileno(), 0); m[:2] = b"et"; m.close()'`, "ran")
		if text, _ := os.ReadFile(dir + "/a"); string(text) != "ether" {
			t.Errorf("the host has %q", text)
		}
	})
	t.Run("gives a server inside no connection to a host outside", func(t *testing.T) {
		says(t, fmt.Sprintf(`/usr/bin/python3 -ISc '
from _socket import socket
servers = [socket(), socket()]
for server, port in zip(servers, (%[1]d, 81)): server.bind(("", port)); server.listen()
print("inside", socket().connect_ex(("127.0.0.1", 81)), "unlisted", socket().connect_ex((b"svc.test", 81)))
client = socket(); client.connect((b"svc.test", %[1]d)); client.send(b"GET / HTTP/1.0\r\nHost: svc.test\r\n\r\n")
while data := client.recv(999): print(data.decode(), end="")'`, port), "inside 0 unlisted 111", "outside")
	})
	t.Run("looks at more system files than virtiofsd has descriptors", func(t *testing.T) {
		says(t, `find /usr/share -type f -size +0 2>/tmp/errors | head -n 1200 | wc -l; echo "errors=$(grep -c 'many open' /tmp/errors)"`, "1200\nerrors=0")
	})
	t.Run("has a /tmp of the policy's size", func(t *testing.T) {
		if exit := says(t, `echo >/tmp/small && echo fits; dd if=/dev/zero of=/tmp/large bs=2M count=1`, "fits", "No space left"); exit.Limit == nil || exit.Limit.Name != "tmp" {
			t.Errorf("the limit is %+v", exit.Limit)
		}
	})
	t.Run("says so when its kernel panics", func(t *testing.T) {
		sleeper, err := b.Spawn(t.Context(), box.Command{Args: []string{"sleep", "600"}})
		if err != nil {
			t.Fatal(err)
		}
		// No command can bring that about. A malformed request crashes PID 1, and the kernel does not outlast its init.
		pid1 := (*wire.Client)(reflect.ValueOf(b).Elem().FieldByName("pid1").UnsafePointer())
		if err := pid1.Tell(&wire.Message{Op: wire.OpResize}); err != nil {
			t.Fatal(err)
		}
		if _, err := sleeper.Wait(); !errors.Is(err, box.ErrGone) || !strings.Contains(err.Error(), "Kernel panic - not syncing") {
			t.Errorf("got %v", err)
		}
	})
}
