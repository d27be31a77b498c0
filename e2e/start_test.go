package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"strconv"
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
	if early, _, found := strings.Cut(before, "/internal/cli/headstart @"); !found || strings.Contains(early, "init net/netip @") {
		t.Error("mitten run gives PID 1 no head start: internal/cli/headstart has come to import too much")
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

// Every start pays for these, so a new dependency or a package's variable must not add much.
func TestInitialisersAllocateLittle(t *testing.T) {
	cmd := exec.Command(binary, "version")
	cmd.Env = []string{"GODEBUG=inittrace=1"}
	trace, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, trace)
	}
	total := 0
	for line := range strings.Lines(string(trace)) {
		if words := strings.Fields(line); words[0] == "init" {
			count, _ := strconv.Atoi(words[len(words)-2])
			total += count
		}
	}
	if total < 1000 || total > 35_000 {
		t.Errorf("the initialisers allocate %d times:\n%s", total, trace)
	}
}

// A template can call any method by its name, so the linker would keep them all.
func TestTheProgramRunsNoTemplate(t *testing.T) {
	program, err := os.ReadFile(binary)
	if err != nil || !bytes.Contains(program, []byte("cobra.(*Command).ExecuteC")) {
		t.Fatalf("its functions' names cannot be read: %v", err)
	}
	if bytes.Contains(program, []byte("text/template.(*state).evalField")) {
		t.Error("it links text/template's evaluator: go build -ldflags=-dumpdep says why")
	}
}
