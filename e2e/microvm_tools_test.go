//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// emulatedGuest returns the config's key for the parts that scripts/test has unpacked.
func emulatedGuest(t *testing.T) string {
	kernel := os.Getenv("MITTEN_TEST_KERNEL")
	if kernel == "" {
		t.Skip("MITTEN_TEST_KERNEL is not set: run scripts/test")
	}
	return fmt.Sprintf("microvm: {kernel: %q, virtiofsd: %q, accel: tcg}\n", kernel, os.Getenv("MITTEN_TEST_VIRTIOFSD"))
}

// oneCPU gives a policy's limits. A second emulated CPU makes a boot and each command slower, and now and then makes a boot panic.
const oneCPU = "{cpus: 1}"

func TestEveryKindOfToolWorksInAMicroVM(t *testing.T) {
	if os.Getenv("MITTEN_TEST_ISOLATION") != "microvm" {
		t.Skip("it boots five emulated guests: set MITTEN_TEST_ISOLATION=microvm")
	}
	useEveryTool(t, "isolation: microvm\n"+emulatedGuest(t), oneCPU, "microVM", "qemu-system", func(a *mcpAgent) {
		a.wantTerminal()
		a.wantNewGuestAfterACrash()
	})
}

func (a *mcpAgent) wantTerminal() {
	id := a.process("process_start", map[string]any{
		"command": `stty size; read -r word; echo "got $word"; sleep 600`, "terminal": true, "rows": 30, "columns": 100,
	}).ID
	shows := func(text string) {
		a.eventually("the terminal shows "+text, func() bool {
			return strings.Contains(a.process("process_output", map[string]any{"id": id, "wait_seconds": 1}).Stdout, text)
		})
	}
	shows("30 100")
	a.process("process_input", map[string]any{"id": id, "text": "yes\n"})
	shows("got yes")
	a.process("process_input", map[string]any{"id": id, "text": "\x03"})
	a.eventually("Ctrl-C has ended it", func() bool { return !a.process("process_output", map[string]any{"id": id}).Running })
}

func (a *mcpAgent) wantNewGuestAfterACrash() {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	first := a.succeeds(bootID)
	id := a.process("process_start", map[string]any{"command": "sleep 600"}).ID
	for pid, command := range a.descendants() {
		if number, _ := strconv.Atoi(pid); strings.Contains(command, "qemu-system") {
			a.check(syscall.Kill(number, syscall.SIGKILL))
		}
	}
	a.eventually("the crash is noticed", func() bool { return !slices.Contains(a.runningJobs(), id) })
	if next := a.succeeds(bootID); next == first {
		a.Errorf("the guest %s still runs", first)
	}
}

func TestOneToolAndOneServerChooseAMicroVM(t *testing.T) {
	h := newMCPHost(t)
	a := h.connectWith("shell: {unlisted: allow}\n" + emulatedGuest(t) + h.offerKernelTools("isolation: microvm, policy: {limits: "+oneCPU+"}"))
	a.wantKernel("microVM", "kernel", "s_act")
	if inside, host := a.succeeds("uname -r"), strings.TrimSpace(h.bash("uname -r")); inside != host {
		t.Errorf("the shell runs on Linux %s, and the host on %s", inside, host)
	}
}

func TestADeletionInAMicroVMIsUndoneFromOutside(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.home+"/mitten.yaml", "isolation: microvm\npolicy: {limits: "+oneCPU+"}\n"+emulatedGuest(t))
	h.write(h.workspace+"/untracked/deep/notes", "the only copy")
	h.bash("echo old >one; ln one two")
	before := h.bash(fingerprint)

	out, err := h.command("python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])",
		binary, "run", "--state", h.state, "--config", h.home+"/mitten.yaml", "--", "sh", "-c",
		`test -t 1 && rm -r untracked sum.go && echo more >>go.mod && exec 3<one && echo new >two && echo "kernel=$(uname -r)"`).CombinedOutput()
	h.check(err)
	_, rest, ran := strings.Cut(string(out), "kernel=")
	inside, _, _ := strings.Cut(rest, "\r")
	if !ran || inside == "" || inside == strings.TrimSpace(h.bash("uname -r")) {
		t.Fatalf("it did not run on a terminal and a kernel of its own: %q", out)
	}
	h.bash("test ! -e untracked; test ! -e sum.go; grep -q more go.mod; grep -q new one")

	h.wantAll(h.mitten(0, "undo", "--state", h.state), "sum.go")
	if after := h.bash(fingerprint); after != before {
		t.Errorf("after the undo:\n%s\nbefore the deletion:\n%s", after, before)
	}
}
