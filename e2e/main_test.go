// Package e2e drives the built program as its users do.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// binary is the mitten under test: $MITTEN_TEST_BINARY, or else a fresh build.
var binary string

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	if given := os.Getenv("MITTEN_TEST_BINARY"); given != "" {
		if binary, err = filepath.Abs(given); err != nil {
			return err
		}
	} else {
		dir, err := os.MkdirTemp("", "mitten-e2e")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		binary = filepath.Join(dir, "mitten")
		build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../cmd/mitten")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building mitten: %w\n%s", err, out)
		}
	}
	m.Run()
	return nil
}
