//go:build linux

package sandbox_test

import (
	"os"
	"strconv"
)

// maxABI runs the suite as on an older kernel.
var maxABI, _ = strconv.Atoi(os.Getenv("MITTEN_TEST_LANDLOCK_ABI"))

func init() {
	const denied = "Permission denied"
	kinds["landlock"] = kind{
		gaps: map[string]string{
			"namespaces":       "namespaces: there are none",
			"mounts":           "mounts: there are none",
			"private /proc":    "host's processes: their command lines",
			"host's paths":     "whether any path exists",
			"bursts of forks":  "a burst of forks can overshoot",
			".env hiding":      ".env files: they are not hidden",
			"loopback":         "no command can listen on a port",
			"mount points":     "has no mount points",
			"hiding":           "cannot hide",
			"shallow writes":   "cannot keep writes out of the subfolders",
			"datagrams":        "only stream sockets",
			"exec_paths":       "cannot enforce exec_paths",
			"tmp limit":        "cannot enforce limits.tmp",
			"all devices":      "cannot grant /dev",
			"another's folder": "cannot write",
		},
		errors: map[string]string{
			"No such file": denied, "Read-only": denied, "Read-only file system": denied,
			"Connection refused": denied + "|Operation not permitted",
		},
	}
}
