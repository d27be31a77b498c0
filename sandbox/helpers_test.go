//go:build linux

package sandbox_test

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// isolation is the kind of sandbox that the suite runs against.
var isolation = cmp.Or(os.Getenv("MITTEN_TEST_ISOLATION"), "namespaces")

func tryStart(t testing.TB, p policy.Policy, options ...sandbox.Option) (*sandbox.Sandbox, error) {
	if isolation == "microvm" { // a second emulated CPU makes each command slower, and much memory each boot
		p.Limits.CPUs, p.Limits.Memory = cmp.Or(p.Limits.CPUs, 1), min(p.Limits.Memory, policy.GiB)
		if p.Timeout >= 2*time.Minute { // the shorter ones are under test
			p = p.WithTimeout(max(p.Timeout, 10*time.Minute))
		}
	}
	kind := []sandbox.Option{sandbox.WithGVisor(runsc), sandbox.WithMicroVM(microVM), sandbox.WithIsolation(isolation), sandbox.WithMaxABI(maxABI)}
	return sandbox.Start(t.Context(), p, append(kind, options...)...)
}

// start returns a sandbox that lasts as long as the test.
func start(t testing.TB, p policy.Policy, options ...sandbox.Option) *sandbox.Sandbox {
	t.Helper()
	box, err := tryStart(t, p, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = box.Close() })
	return box
}

// sh runs a bash script, and returns its output with the space around it trimmed.
func sh(t testing.TB, box *sandbox.Sandbox, script string) (string, error) {
	t.Helper()
	out, err := box.Command(t.Context(), "bash", "-c", script).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// succeeds runs a script that must exit with 0, and returns its output.
func succeeds(t testing.TB, box *sandbox.Sandbox, script string) string {
	t.Helper()
	out, err := sh(t, box, script)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// prints runs a script that must succeed with exactly this output.
func prints(t testing.TB, box *sandbox.Sandbox, script, want string) {
	t.Helper()
	if got := succeeds(t, box, script); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

// fails runs a script that must exit with an error, for the reason given.
func fails(t testing.TB, box *sandbox.Sandbox, script, reason string) {
	t.Helper()
	out, err := sh(t, box, script)
	if exit := (*sandbox.ExitError)(nil); !errors.As(err, &exit) || !says(out, reason) {
		t.Errorf("%s: got %v and %q, want a failure with %q", script, err, out, reason)
	}
}

// firstPID returns the number by which commands know the sandbox's PID 1. Without namespaces, 1 is the host's.
func firstPID(t testing.TB, box *sandbox.Sandbox) int {
	t.Helper()
	pid, err := strconv.Atoi(succeeds(t, box, "echo $PPID"))
	must(t, err)
	return pid
}

// put writes a file and the folders above it, and returns its path.
func put(t testing.TB, dir, name, content string) string {
	t.Helper()
	file := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
	return file
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
