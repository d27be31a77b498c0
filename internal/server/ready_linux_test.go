package server

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func askReady(s *Server) (int, string) {
	reply := httptest.NewRecorder()
	s.handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "http://unknown.example.com/readyz", nil))
	return reply.Code, reply.Body.String()
}

// dateTrial moves the end of the newest trial.
func dateTrial(s *Server, by time.Duration) *trial {
	s.ready.mu.Lock()
	defer s.ready.mu.Unlock()
	s.ready.newest.ended = s.ready.newest.ended.Add(by)
	return s.ready.newest
}

func TestReadyOnlyWhileASandboxStarts(t *testing.T) {
	granted := filepath.Join(t.TempDir(), "canary")
	succeed(t, os.Mkdir(granted, 0o755))
	r := start(t, "policy: {read_paths: ["+granted+"]}")
	want := func(code int, words string) {
		t.Helper()
		if got, body := askReady(r.Server); got != code || !strings.Contains(body, words) || strings.Contains(body, "canary") {
			t.Errorf("got %d %q, want %d %q", got, body, code, words)
		}
	}
	want(http.StatusOK, "ok")

	succeed(t, os.Remove(granted))
	first := dateTrial(r.Server, time.Hour)
	var flood sync.WaitGroup
	for range 50 {
		flood.Go(func() { want(http.StatusOK, "ok") })
	}
	flood.Wait()
	if dateTrial(r.Server, -2*time.Hour) != first {
		t.Error("a request started a sandbox while the last answer was fresh")
	}
	want(http.StatusServiceUnavailable, "cannot run a shell")

	succeed(t, os.Mkdir(granted, 0o755))
	dateTrial(r.Server, -time.Hour)
	want(http.StatusOK, "ok")

	r.stop()
	want(http.StatusServiceUnavailable, "shutting down")
	dateTrial(r.Server, -time.Hour)
	want(http.StatusServiceUnavailable, "shutting down")
}

func TestReadyNeedsAShell(t *testing.T) {
	for programs, want := range map[string]int{"/usr/bin/true, /bin/bash": http.StatusOK, "/usr/bin/true": http.StatusServiceUnavailable} {
		if got, body := askReady(start(t, "policy: {exec_paths: ["+programs+"]}").Server); got != want {
			t.Errorf("with %s: got %d %q, want %d", programs, got, body, want)
		}
	}
}
