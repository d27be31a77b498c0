package e2e

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

// PID 1 takes over in the initialiser of internal/pid1, so it runs only those that come sooner.
func TestPID1TakesOverBeforeTheHeavyPackages(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a PID 1")
	}
	cmd := exec.Command(binary, "version")
	cmd.Env = []string{"GODEBUG=inittrace=1"}
	trace, err := cmd.CombinedOutput()
	before, after, found := strings.Cut(string(trace), "/internal/pid1 @")
	if err != nil || !found {
		t.Fatalf("%v: %s", err, trace)
	}
	for _, name := range []string{
		"modernc.org/libc", "net/http", "github.com/google/jsonschema-go/jsonschema", "github.com/santhosh-tekuri/jsonschema/v6",
		"github.com/modelcontextprotocol/go-sdk/mcp", "github.com/prometheus/client_golang/prometheus",
	} {
		if line := "init " + name + " @"; strings.Contains(before, line) || !strings.Contains(after, line) {
			t.Errorf("%s does not initialise after internal/pid1", name)
		}
	}
}
