//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

func TestMCPPythonClientFixesTestsAndCommits(t *testing.T) {
	python := os.Getenv("MITTEN_TEST_PYTHON")
	if python == "" {
		t.Skip("set MITTEN_TEST_PYTHON to the absolute path of a Python that has e2e/requirements.txt installed")
	}
	h := newMCPHost(t)
	script, err := filepath.Abs("testdata/mcp_agent.py")
	h.check(err)
	if out, err := h.command(python, script, binary, h.workspace).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if got, want := h.git("log", "-1", "--name-only", "--format=%an <%ae>: %s"), "Ada <ada@example.com>: Fix Sum\n\nNOTES.md\nsum.go"; got != want {
		t.Errorf("the last commit is %q, want %q", got, want)
	}
	h.wantClean("afterwards")
}
