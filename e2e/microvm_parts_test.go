//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// underConfig runs a command of Mitten's under a config, and returns all that it printed.
func (h *mcpHost) underConfig(config, command string, args ...string) (code int, output string) {
	h.write(h.home+"/mitten.yaml", config)
	cmd := h.command(binary, append([]string{command, "--state", h.state, "--config", h.home + "/mitten.yaml"}, args...)...)
	out, _ := cmd.CombinedOutput()
	return cmd.ProcessState.ExitCode(), string(out)
}

func TestDoctorBootsAMicroVMAndPruneFreesItsFiles(t *testing.T) {
	kernel := os.Getenv("MITTEN_TEST_KERNEL")
	if kernel == "" {
		t.Skip("MITTEN_TEST_KERNEL is not set: run scripts/test")
	}
	h := newMCPHost(t)
	code, out := h.underConfig(emulatedGuest(t)+"policy: {limits: "+oneCPU+"}", "doctor", "--isolation", "microvm")
	if code != 0 {
		t.Fatalf("doctor exited with %d: %s", code, out)
	}
	h.wantAll(out, "`true` ran inside", "Linux "+strings.TrimPrefix(filepath.Base(kernel), "vmlinuz-"), "no security boundary")

	for _, step := range []struct {
		flags []string
		says  string
		left  int
	}{{[]string{"--dry-run"}, "would free", 2}, {nil, "freed", 0}} {
		h.wantAll(h.mitten(0, append([]string{"prune", "--state", h.state}, step.flags...)...), step.says, "boot files")
		if files, _ := filepath.Glob(h.state + "/microvm/*/*"); len(files) != step.left {
			t.Errorf("prune %q left %q", step.flags, files)
		}
	}
}

func TestDoctorAndReviewNameThePackagesThatAMicroVMLacks(t *testing.T) {
	h := newMCPHost(t)
	for _, command := range []string{"doctor", "review"} {
		code, out := h.underConfig("isolation: microvm\nmicrovm: {kernel: /absent/vmlinuz, qemu: /absent/qemu, virtiofsd: /absent/virtiofsd}", command)
		if code != 1 {
			t.Errorf("%s exited with %d: %s", command, code, out)
		}
		h.wantAll(out, "linux-image-cloud-amd64", "qemu-system-x86", "microvm.virtiofsd")
	}
}

// The sandbox here is of the default kind: the parts are for a later run.
func TestNoSandboxReplacesAPartOfAMicroVM(t *testing.T) {
	h := newMCPHost(t)
	const try = `for file in "$@"; do mkdir -p "${file%/*}" && echo planted >"$file" && echo "wrote $file"; done; true`
	files := []string{"vm/qemu", "vm/virtiofsd", "vm/boot/vmlinuz", "vm/lib/modules/6.12/virtiofs.ko", "vm/usr/lib/modules/6.12/virtiofs.ko"}
	named := fmt.Sprintf("microvm: {qemu: %[1]s/qemu, virtiofsd: %[1]s/virtiofsd, kernel: %[1]s/boot/vmlinuz}", h.workspace+"/vm")
	for config, want := range map[string]int{"": len(files), named: 0} {
		h.check(os.RemoveAll(h.workspace + "/vm"))
		for _, file := range files[:len(files)-1] { // the last is where a later run would look too
			h.write(h.workspace+"/"+file, "")
		}
		code, out := h.underConfig(config, "run", append([]string{"--", "sh", "-c", try, "sh"}, files...)...)
		if code != 0 || strings.Count(out, "wrote vm/") != want {
			t.Errorf("with %q, want %d files written: %d: %s", config, want, code, out)
		}
	}
}

func TestOnlyTheUsersConfigChoosesThePartsOfAMicroVM(t *testing.T) {
	h := newMCPHost(t)
	const chosen = "microvm: {qemu: /absent/chosen}"
	config := h.workspace + "/xdg/mitten/config.yaml"
	h.write(config, "isolation: microvm\n"+chosen)
	h.env = append(h.env, "XDG_CONFIG_HOME="+h.workspace+"/xdg")
	h.wantAll(h.mitten(0, "run", "--state", h.state, "--", "true"), "because it lies inside the workspace")
	h.wantAll(h.mitten(125, "run", "--state", h.state, "--config", config, "--", "true"), "there is no QEMU at /absent/chosen")

	for key, want := range map[string]string{"isolation: namespaces": "424242", chosen: `unknown key "microvm"`} {
		h.write(h.home+"/tools/plain/tool.yaml", "{description: Plain., run: [echo, '424242'], "+key+"}")
		_, out := h.underConfig("tools_dir: ./tools", "call", "plain", "{}")
		h.wantAll(out, want)
	}
}
