package server

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestAnExportIsNoWayRoundAHiddenPath(t *testing.T) {
	t.Parallel()
	tiny := imagetest.Tiny(t, imagetest.File("answers/key", "canary", 0o644))
	hiding := func(path string) (*client, string) {
		c := start(t, anyCommand+fmt.Sprintf("image: %s\npolicy: {hidden_paths: [%q]}", tiny, path)).as("ann", token.Agent)
		return c, must(c.checkpoint("", "")).Checkpoint.Id
	}
	c, id := hiding("/elsewhere")
	must(c.export(id))
	c, id = hiding("/answers")
	c.want("", "cat /answers/key 2>/dev/null || echo hidden", "hidden\n")
	wantStatus(t, errorOf(c.export(id)), connect.CodePermissionDenied, "hidden_paths")
}

func TestAStalledExportCountsAndKeepsOnlyItsOwnLayers(t *testing.T) {
	t.Parallel()
	r := start(t, anyCommand)
	c, u := r.as("ann", token.Agent), r.user("ann")
	layers := func() int { return len(must(filepath.Glob(filepath.Join(r.State, "layers/own-*")))) }
	// More than the connection's buffers take.
	for name, size := range map[string]int{"large": 24 << 20, "small": 1} {
		c.open(&api.CreateSessionRequest{Name: name})
		c.sh(name, fmt.Sprintf("head -c %d /dev/urandom > data", size))
		must(c.checkpoint(name, name))
		c.closeSession(name)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream := must(c.ExportCheckpoint(ctx, &api.ExportCheckpointRequest{Checkpoint: "large"}))
	defer stream.Close()
	if !stream.Receive() {
		t.Fatal(stream.Err())
	}
	for _, name := range []string{"large", "small"} {
		must(c.DeleteCheckpoint(ctx, &api.DeleteCheckpointRequest{Checkpoint: name}))
	}
	// A deletion that meets a collection leaves its layers to the next.
	eventually(t, "the other layer is freed", func() bool { return layers() < 2 })
	if left, used := layers(), u.measureDisk(); left != 1 || used>>20 != 24 {
		t.Errorf("%d layers are left, and %d bytes count; want 1, of 24 MiB", left, used)
	}
}
