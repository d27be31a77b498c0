package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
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
	files, err := filepath.Glob("console/*.test.mjs")
	if err != nil || len(files) == 0 {
		t.Fatalf("no browser tests: %v", err)
	}
	var nodes []*exec.Cmd
	for _, file := range files {
		node, out := exec.Command("node", file), new(bytes.Buffer)
		node.Env = append(os.Environ(), "MITTEN_TEST_BINARY="+binary, "MITTEN_TEST_CHROMIUM="+chromium)
		node.Stdout, node.Stderr = out, out
		if err := node.Start(); err != nil {
			t.Fatal(err)
		}
		nodes = append(nodes, node)
	}
	t.Parallel() // they wait much of the time, so the other tests go on meanwhile
	for _, node := range nodes {
		err := node.Wait()
		if t.Log(node.Stdout); err != nil {
			t.Errorf("%s: %v", node.Args[1], err)
		}
	}
}
