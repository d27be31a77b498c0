package session

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/tool"
)

// The clock starts only once all is in place, so that a slow start cannot use up the session's time.
func TestSessionEndsByItself(t *testing.T) {
	t.Parallel()
	const limit = 50 * time.Millisecond
	for key, bounds := range map[string][2]time.Duration{"idle_timeout": {limit, 0}, "max_age": {0, limit}} {
		s, name := openUnder(t, "", Terms{Workspace: t.TempDir()}), "job-"+rand.Text()
		runs := func() bool { return exec.Command("pgrep", "-f", "^"+name).Run() == nil }
		s.Call(t.Context(), "process:start", []byte(`{"command": "exec -a `+name+` sleep 600"}`), CallOptions{Approved: true})
		(&imageBed{T: t}).eventually(runs)

		// A call in progress keeps a session from being idle, but not from growing old.
		lasts := map[string]time.Duration{"idle_timeout": 4 * limit, "max_age": time.Minute}[key]
		err := s.runtime.Tools().Register(tool.New("test:slow", "Wait.", func(ctx context.Context, _ struct{}) (any, error) {
			s.watchLifetime(bounds[0], bounds[1])
			select {
			case <-time.After(lasts):
			case <-ctx.Done():
			}
			return nil, ctx.Err()
		}))
		if r := s.Call(t.Context(), "test:slow", nil, CallOptions{}); err != nil || r.OK != (key == "idle_timeout") {
			t.Fatalf("with %s: %s, %v", key, r.Text(), err)
		}
		<-s.Done()
		if r := s.Call(t.Context(), "process:list", nil, CallOptions{}); !strings.Contains(r.Text(), key) || s.Close() != nil || runs() {
			t.Errorf("with %s: %s; the process runs: %v", key, r.Text(), runs())
		}
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(data []byte) (int, error) {
	f(data)
	return len(data), nil
}

func TestCloseWaitsForAServerThatIsStarting(t *testing.T) {
	c := config.Default()
	c.MCPServers = map[string]config.MCPServer{"s": {Command: "true", Cwd: t.TempDir() + "/absent"}}
	var s *Session
	var finished atomic.Bool
	failing := make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(failing)
		<-s.Done()
		time.Sleep(50 * time.Millisecond)
		finished.Store(true)
	})
	log := writerFunc(func(line []byte) {
		if strings.Contains(string(line), "is unavailable") {
			hold()
		}
	})
	s = must(asking(t, Options{State: t.TempDir(), Config: c, Logger: slog.New(slog.NewTextHandler(log, nil))}).Open(Terms{Workspace: t.TempDir()}))
	s.Tools()
	<-failing
	if err := s.Close(); err != nil || !finished.Load() {
		t.Errorf("it returned %v, and the server's start had finished: %v", err, finished.Load())
	}
}
