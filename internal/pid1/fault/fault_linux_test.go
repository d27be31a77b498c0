//go:build amd64 || arm64

package fault

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestARealFaultPanicsAndAForgedOneIsIgnored(t *testing.T) {
	if mode := os.Getenv("FAULT_TEST"); mode != "" {
		if mode == "filtered" && IgnoreForged() != nil {
			t.Fatal("cannot set the handler")
		}
		runtime.LockOSThread()
		if err := unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSEGV); err != nil {
			t.Fatal(err)
		}
		defer func() {
			if recover() == nil {
				t.Error("a nil pointer was no panic")
			}
		}()
		var nothing *int
		t.Log(*nothing)
	}
	for mode, survives := range map[string]bool{"filtered": true, "control": false} {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "FAULT_TEST="+mode)
		if out, err := cmd.CombinedOutput(); (err == nil) != survives {
			t.Errorf("%s: %v: %.500s", mode, err, out)
		}
	}
}
