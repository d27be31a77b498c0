//go:build amd64 || arm64

package supervise

import (
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
)

func TestRunningSandboxesKeepTheLastDescriptors(t *testing.T) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	defer unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) //nolint:errcheck // It was so before.
	p, o := policy.ForTools(t.TempDir()), Options{State: t.TempDir()}
	var boxes []*Box
	b, err := Start(t.Context(), p, o)
	for ; err == nil; b, err = Start(t.Context(), p, o) {
		defer b.Close()
		boxes = append(boxes, b)
	}
	if len(boxes) == 0 || !strings.Contains(err.Error(), "limit of 128 open files") {
		t.Fatalf("after %d sandboxes: %v", len(boxes), err)
	}
	command, err := boxes[0].Spawn(t.Context(), Command{Args: []string{"true"}, Stdout: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	if exit, err := command.Wait(); err != nil || exit.Code != 0 {
		t.Fatal(exit, err)
	}
	_ = boxes[0].Close()
	if b, err = Start(t.Context(), p, o); err != nil {
		t.Fatalf("after one was closed: %v", err)
	}
	_ = b.Close()
}
