//go:build linux

package sandbox_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten/sandbox"
)

// runsc is the runtime under test. Empty means the installed one.
var runsc = os.Getenv("MITTEN_TEST_RUNSC")

func init() {
	kinds["gvisor"] = kind{
		guest: true,
		gaps: map[string]string{
			"exec_paths":      "cannot enforce exec_paths",
			"shallow writes":  "cannot enforce recursive: false",
			"all devices":     "cannot enforce allow_devices",
			"any port":        "cannot enforce any port",
			"Linux's /proc":   "/proc and /sys are the guest's own",
			"host's FIFOs":    "FIFOs are out of reach",
			"failed chmod":    "may report success",
			"every refusal":   "fails unreported",
			"named calls":     "or a refused system call",
			"failed connect":  "opens at once",
			"localhost port":  "cannot be served inside",
			"bursts of forks": "processes: a watchdog",
			"counted memfds":  "does not count a memfd",
			"exact CPU times": "the guest's own count",
			"shared port":     "needs SO_REUSEADDR",
			"unlisted port":   "answers for that host's unlisted ports",
		},
	}
}

// runs reports whether a live sandbox has a process of this name.
func runs(t *testing.T, sb *sandbox.Sandbox, name string) bool {
	if !kinds[isolation].guest {
		return runsOnHost(name)
	}
	return sb.Command(t.Context(), "pgrep", "-f", "^"+name).Run() == nil
}

// lives reports whether a daemon may still run. For a guest, it goes by any process that has the workspace mounted.
func lives(name, workspace string) bool {
	if !kinds[isolation].guest {
		return runsOnHost(name)
	}
	tables, _ := filepath.Glob("/proc/[0-9]*/mountinfo")
	for _, table := range tables {
		if mounts, _ := os.ReadFile(table); strings.Contains(string(mounts), workspace+" ") {
			return true
		}
	}
	return false
}

// cannotTouch runs a script that would change a read-only file's mode or times.
func cannotTouch(t *testing.T, sb *sandbox.Sandbox, script, file string) {
	t.Helper()
	changed := func() syscall.Timespec {
		info, err := os.Stat(file)
		must(t, err)
		return info.Sys().(*syscall.Stat_t).Ctim
	}
	before := changed()
	if declared(t, "failed chmod") {
		succeeds(t, sb, script+" || :")
	} else {
		fails(t, sb, script, "Read-only")
	}
	if changed() != before {
		t.Errorf("%s changed the file", script)
	}
}
