package mitten_test

import (
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

func TestASandboxRunsOnAPulledImage(t *testing.T) {
	t.Parallel()
	state, p := t.TempDir(), policy.ForTools(t.TempDir())
	image, err := mitten.PullImage(t.Context(), state, imagetest.Tiny(t))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := sandbox.Start(t.Context(), p, sandbox.WithImage(image)); err == nil || !strings.Contains(err.Error(), "needs WithState") {
		t.Errorf("without a state folder: %v", err)
	}
	box, err := sandbox.Start(t.Context(), p, sandbox.WithState(state), sandbox.WithImage(image))
	if err != nil {
		t.Fatal(err)
	}
	if out, err := box.Command(t.Context(), "cat", "/app/hello.txt").Output(); string(out) != "hello\n" {
		t.Errorf("got %q, %v", out, err)
	}
	for range 2 {
		if err := box.Close(); err != nil {
			t.Error(err)
		}
	}
	if left, _ := os.ReadDir(state + "/volumes"); len(left) > 0 {
		t.Errorf("its copy of the image is left: %v", left)
	}
}
