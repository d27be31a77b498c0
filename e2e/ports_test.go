package e2e

import (
	"os"
	"os/exec"
	"testing"
)

// TestPortsInChromium runs the browser tests in the folder ports.
func TestPortsInChromium(t *testing.T) {
	if os.Getenv("MITTEN_TEST_PLAYWRIGHT") == "" {
		t.Skip("MITTEN_TEST_PLAYWRIGHT is not set; scripts/test installs playwright-core and sets it")
	}
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not on PATH")
	}
	node := exec.Command("node", "ports/ports.test.mjs")
	node.Env = append(os.Environ(), "MITTEN_TEST_BINARY="+binary, "MITTEN_TEST_CHROMIUM="+chromium)
	if out, err := node.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
