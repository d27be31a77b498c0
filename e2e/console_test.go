package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"testing"
)

// TestConsoleInChromium runs the browser tests in the folder console.
func TestConsoleInChromium(t *testing.T) {
	if os.Getenv("MITTEN_TEST_PLAYWRIGHT") == "" {
		t.Skip("MITTEN_TEST_PLAYWRIGHT is not set; scripts/test installs playwright-core and sets it")
	}
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not on PATH")
	}
	node := exec.Command("node", "console/console.test.mjs")
	node.Env = append(os.Environ(), "MITTEN_TEST_BINARY="+binary, "MITTEN_TEST_CHROMIUM="+chromium)
	var out bytes.Buffer
	node.Stdout, node.Stderr = &out, &out
	if err := node.Start(); err != nil {
		t.Fatal(err)
	}
	t.Parallel() // it waits much of the time, so the other tests go on meanwhile
	err = node.Wait()
	if t.Log(&out); err != nil {
		t.Fatal(err)
	}
}
