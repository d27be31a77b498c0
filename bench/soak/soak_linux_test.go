package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// The seed gives each kind of fault its turn at this size.
func TestAFewSessionsComeThroughKills(t *testing.T) {
	if _, err := os.Stat("/bin/bash-static"); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root, busybox-static and bash-static")
	}
	program := os.Getenv("MITTEN_TEST_BINARY")
	if program == "" {
		program = filepath.Join(t.TempDir(), "mitten")
		build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "../../cmd/mitten")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	o := settings{mitten: program, dir: t.TempDir(), users: 2, clients: 2, lives: 5, restarts: 2, seed: 1}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	if err := runKills(ctx, o); err != nil {
		t.Error(err)
	}
}
