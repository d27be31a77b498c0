package mitten_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/image/imagetest"
)

func TestACheckpointMovesToAnotherMachine(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	shell := func(s *mitten.Session, command, want string) {
		t.Helper()
		args, _ := json.Marshal(map[string]string{"command": command})
		var out struct{ Stdout string }
		if r := s.Call(ctx, "system:shell", args, mitten.Approved()); json.Unmarshal(r.Output, &out) != nil || strings.TrimSpace(out.Stdout) != want {
			t.Errorf("%s: got %s, want %q", command, r.Text(), want)
		}
	}
	here, _ := open(t)
	image := imagetest.Tiny(t)
	if _, err := here.Open(ctx, "", mitten.WithImage(image), mitten.WithEnv("CI")); err == nil || !strings.Contains(err.Error(), "NAME=value") {
		t.Errorf("a variable without a value: %v", err)
	}
	s, err := here.Open(ctx, "", mitten.WithImage(image), mitten.WithWorkdir("/testbed"), mitten.WithEnv("A=1", "B=1"))
	check(err)
	shell(s, "echo one >f; echo tool >/usr/tool; chmod 4755 /usr/tool; rm /app/hello.txt /etc/hosts", "")
	ready, err := s.Checkpoint(ctx, "ready")
	check(err)
	const show = `echo $PWD $IMAGE $A $B $(cat f /usr/tool) $(ls /app /etc/hosts 2>/dev/null)`
	shell(s, "echo two >f", "")
	twin, err := s.Fork(ctx)
	check(errors.Join(err, s.Restore(ctx, "ready")))
	shell(s, show, "/testbed tiny 1 1 one tool /app:")
	shell(twin, show, "/testbed tiny 1 1 two tool /app:")
	shell(twin, "stat -c %a /usr/tool", "4755")
	if list, err := here.Checkpoints("").List(); err != nil || len(list) != 1 || list[0] != ready || ready.Image != image {
		t.Errorf("listed %v, want %v: %v", list, ready, err)
	}

	var file bytes.Buffer
	check(here.Checkpoints("").Export(ctx, ready.ID, &file))
	check(errors.Join(here.Checkpoints("").Delete("ready"), os.Remove(strings.TrimPrefix(image, "docker-archive:"))))
	if err := s.Restore(ctx, "ready"); !errors.Is(err, mitten.ErrNoCheckpoint) {
		t.Errorf("a deleted one: %v", err)
	}
	there, _ := open(t)
	_, err = there.Checkpoints("ann").Import(ctx, "", &file)
	check(err)
	moved, err := there.Open(ctx, "", mitten.WithUser("ann"), mitten.WithCheckpoint("ready"), mitten.WithEnv("B=2"))
	check(err)
	shell(moved, show, "/testbed tiny 1 2 one tool /app:")
	shell(moved, "stat -c %a /usr/tool", "755")
}
