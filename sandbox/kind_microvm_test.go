//go:build linux

package sandbox_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/sandbox"
)

// microVM has the parts under test. Empty paths mean the installed ones.
var microVM = sandbox.MicroVM{Kernel: os.Getenv("MITTEN_TEST_KERNEL"), Virtiofsd: os.Getenv("MITTEN_TEST_VIRTIOFSD"), Accel: "tcg"}

// rounds gives how often to repeat what starts a sandbox each time. An emulated guest takes seconds to boot.
func rounds(usual int) int {
	if isolation == "microvm" {
		return usual / 5
	}
	return usual
}

// wantShareOnHost measures from the host what the processes that have the workspace mounted use of a CPU.
func wantShareOnHost(t *testing.T, workspace string, most float64, work func()) {
	used := func() (sum time.Duration) {
		tables, _ := filepath.Glob("/proc/[0-9]*/mountinfo")
		for _, table := range tables {
			if mounts, _ := os.ReadFile(table); !strings.Contains(string(mounts), workspace+" ") {
				continue
			}
			threads, _ := filepath.Glob(filepath.Dir(table) + "/task/*/schedstat")
			for _, thread := range threads {
				text, _ := os.ReadFile(thread)
				first, _, _ := strings.Cut(string(text), " ")
				n, _ := strconv.Atoi(first)
				sum += time.Duration(n)
			}
		}
		return sum
	}
	began, before := time.Now(), used()
	work()
	if cpu, wall := used()-before, time.Since(began); cpu <= 0 || cpu.Seconds() > most*wall.Seconds() {
		t.Errorf("it used %v of a CPU in %v", cpu, wall)
	}
}

func init() {
	kinds["microvm"] = kind{
		guest: true,
		gaps: map[string]string{
			// The guest runs a program by reading it, so the host's Landlock sees no exec.
			"exec_paths": "cannot enforce exec_paths",
			// A device or a FIFO belongs to one kernel, and virtio-fs carries only its name.
			"all devices":  "cannot enforce allow_devices",
			"host's FIFOs": "FIFOs are out of reach",
			// No call of the guest's is held for the host. It has a listener for each allowed address and port instead.
			"any port":       "cannot enforce any port",
			"every refusal":  "fails unreported",
			"named calls":    "or a refused system call",
			"failed connect": "opens at once",
			"localhost port": "cannot be served inside",
			// The guest's kernel cannot tell that the host has held its CPU back.
			"exact CPU times": "the guest's own count",
		},
	}
}
