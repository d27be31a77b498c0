//go:build amd64

package microvm_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/microvm"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/policy"
)

func try(ctx context.Context, b *box.Box, a attempt) (string, []box.Denial, error) {
	request, _ := json.Marshal(a)
	_, result, denials, err := b.Files(ctx, nil, request, nil)
	return string(result), denials, err
}

func expect(t *testing.T, b *box.Box, a attempt, want string) (string, []box.Denial) {
	t.Helper()
	got, denials, err := try(t.Context(), b, a)
	if err != nil || !strings.Contains(got, want) {
		t.Errorf("%+v: got %q, %v; want %q", a, got, err, want)
	}
	return got, denials
}

func write(t *testing.T, file, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestTheHostConfinesProgramsThatWereTakenOver(t *testing.T) {
	dir, readable, outside := t.TempDir(), t.TempDir(), t.TempDir()
	for _, file := range []string{dir + "/plain", dir + "/hidden", dir + "/.mcp.json", readable + "/file", outside + "/file"} {
		write(t, file, "canary")
	}
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if got := (attempt{Act: "connect", Target: server.Addr().String()}).make(); got != "ok" {
		t.Fatalf("control: %s", got)
	}
	b := start(t, policy.ForTools(dir).AllowRead(readable).Hide("hidden"), standInOptions(t))
	const denied, missing, readOnly = "permission denied", "no such file", "read-only file system"

	expect(t, b, attempt{"virtiofsd", "read", "/rootfs" + dir + "/plain"}, "ok: canary")
	expect(t, b, attempt{"virtiofsd", "read", "/rootfs" + readable + "/file"}, "ok: canary")
	expect(t, b, attempt{"virtiofsd", "write", "/rootfs" + dir + "/new"}, "ok")
	expect(t, b, attempt{"virtiofsd", "list", "/rootfs/proc"}, "ok")
	expect(t, b, attempt{"virtiofsd", "read", "/rootfs/proc/self/maps"}, missing)
	expect(t, b, attempt{"virtiofsd", "read", "/boot/kernel"}, denied)
	expect(t, b, attempt{"QEMU", "read", "/rootfs" + dir + "/plain"}, denied)
	for by, other := range map[string]string{"QEMU": "virtiofsd", "virtiofsd": "QEMU"} {
		pid, _ := expect(t, b, attempt{other, "pid", ""}, "")
		for a, want := range map[attempt]string{
			{by, "read", "/rootfs" + dir + "/hidden"}:     denied,
			{by, "write", "/rootfs" + readable + "/file"}: readOnly,
			{by, "read", outside + "/file"}:               missing,
			{by, "read", "/rootfs" + outside + "/file"}:   missing,
			{by, "read", "/etc/passwd"}:                   missing,
			{by, "list", shared + "/state"}:               missing,
			{by, "write", "/boot/initramfs"}:              readOnly,
			{by, "open", "/proc/self/mem"}:                denied,
			{by, "list", "/proc/1/fd"}:                    denied,
			{by, "trace", pid}:                            "not permitted",
			{by, "trace", "1"}:                            "not permitted",
			{by, "connect", server.Addr().String()}:       "network is down",
			{by, "capabilities", ""}:                      "[{0 0 0} {0 0 0}] <nil>",
			{by, "open", "/dev/kvm"}:                      missing,
		} {
			expect(t, b, a, want)
		}
		for _, act := range []string{"write", "remove"} {
			if _, denials := expect(t, b, attempt{by, act, "/rootfs" + dir + "/.mcp.json"}, readOnly); len(denials) != 1 || denials[0].Target != dir+"/.mcp.json" {
				t.Errorf("%s of a protected name by %s: the denials are %+v", act, by, denials)
			}
		}
	}
	for _, file := range []string{dir + "/.mcp.json", readable + "/file"} {
		if text, _ := os.ReadFile(file); string(text) != "canary" {
			t.Errorf("%s holds %q", file, text)
		}
	}
}

func TestAGuestThatBreaksDownOrLiesIsEnded(t *testing.T) {
	for act, want := range map[string]string{
		"flood":        "last words",
		"hang":         "stopped answering; the console ends with: soft lockup",
		"answer twice": "a reply that nobody asked for",
		"huge frame":   "larger than 64MiB",
		"descriptor":   "too many descriptors",
	} {
		t.Run(act, func(t *testing.T) {
			t.Parallel()
			b := start(t, policy.ForTools(t.TempDir()), standInOptions(t))
			expect(t, b, attempt{"QEMU", "list", "/proc/sys"}, "ok")
			err := context.DeadlineExceeded
			for errors.Is(err, context.DeadlineExceeded) { // it passed before the attempt was made
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				_, _, err = try(ctx, b, attempt{"QEMU", act, ""})
				cancel()
			}
			if !errors.Is(err, box.ErrGone) || !strings.Contains(err.Error(), "its virtual machine stopped") || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v, want %q", err, want)
			}
			if text := err.Error(); len(text) > 2000 || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("the error is not bounded text: %q", text)
			}
			<-b.Done()
		})
	}
}

func TestKVM(t *testing.T) {
	o := standInOptions(t)
	o.MicroVM.Accel = ""
	p := policy.ForTools(t.TempDir())
	want := "cannot use /dev/kvm"
	if unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil {
		want = "no guest booted under KVM: the sandbox has ended: its virtual machine stopped: it gave no answer"
		// The stand-in opens the device, and makes no machine with it.
		b := start(t, p, o)
		expect(t, b, attempt{"QEMU", "open", "/dev/kvm"}, "ok")
		expect(t, b, attempt{"virtiofsd", "open", "/dev/kvm"}, "permission denied")
	}
	defer func(usual time.Duration) { *microvm.KVMTimeout = usual }(*microvm.KVMTimeout)
	*microvm.KVMTimeout, p.Limits.Memory = 200*time.Millisecond, silentMemory
	_, err := box.Start(t.Context(), p, o)
	if err == nil {
		t.Fatal("it started")
	}
	if detail, fix := hint.Split(err); !strings.Contains(detail, want) || !strings.Contains(fix, "accel: tcg boots without KVM, but is for tests only") {
		t.Errorf("got %q, with the hint %q", detail, fix)
	}
}

func TestOnlyAFaultInAnEmulatedBootGetsASecondTry(t *testing.T) {
	for memory, want := range map[policy.Size]string{
		faultingMemory: "^at the second try too, the virtual machine did not boot.*Oops: int3",
		rootlessMemory: "^the virtual machine did not boot.*No working init",
	} {
		p := policy.ForTools(t.TempDir())
		p.Limits.Memory = memory
		if _, err := box.Start(t.Context(), p, standInOptions(t)); !regexp.MustCompile(want).MatchString(fmt.Sprint(err)) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestUnsafePartsAreRefused(t *testing.T) {
	o := standInOptions(t)
	script := t.TempDir() + "/script"
	write(t, script, "#!/bin/sh\n")
	if err := os.Chmod(script, 0o755); err != nil {
		t.Fatal(err)
	}
	if _, err := box.Start(t.Context(), policy.ForTools(filepath.Dir(o.MicroVM.QEMU)), o); err == nil || !strings.Contains(err.Error(), "a sandbox may write") {
		t.Errorf("a QEMU in the workspace: %v", err)
	}
	o.MicroVM.QEMU = script
	if _, err := box.Start(t.Context(), policy.ForTools(t.TempDir()), o); err == nil || !strings.Contains(err.Error(), "not a compiled program") {
		t.Errorf("a script: %v", err)
	}
}

// running counts the processes that were started as a program.
func running(program string) int {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	return len(slices.DeleteFunc(files, func(file string) bool {
		text, _ := os.ReadFile(file)
		return !strings.HasPrefix(string(text), program+"\x00")
	}))
}

// awaitRunning also serves after a start, since a program shows its name only a moment after its exec.
func awaitRunning(t *testing.T, program string, want int) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); running(program) != want; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d programs run, want %d", running(program), want)
		}
	}
}

func TestNothingOutlivesASandboxOrAKilledMitten(t *testing.T) {
	o := standInOptions(t)
	program := o.MicroVM.QEMU
	b := start(t, policy.ForTools(t.TempDir()), o)
	awaitRunning(t, program, 3)
	if _ = b.Close(); running(program) != 0 {
		t.Fatal("a program outlived its sandbox")
	}

	mitten := exec.CommandContext(t.Context(), "/proc/self/exe", "supervise", program, o.State)
	mitten.Dir = t.TempDir()
	out, err := mitten.StdoutPipe()
	if err = errors.Join(err, mitten.Start()); err != nil {
		t.Fatal(err)
	}
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "started: <nil>\n" {
		t.Fatalf("control: %q", line)
	}
	awaitRunning(t, program, 3)
	_, _ = mitten.Process.Kill(), mitten.Wait()
	awaitRunning(t, program, 0)
}
