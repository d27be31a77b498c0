//go:build linux

package sandbox_test

import (
	"os"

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
			// Linux lets no listener of ours share a port with one on every address.
			"shared port": "takes the connections",
		},
	}
}
