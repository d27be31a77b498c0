package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// server is one "mitten serve", with a folder of its own.
type server struct {
	binary, dir string
	// up is held during a restart, which changes the fields below it.
	up      sync.RWMutex
	kills   disturbance
	cmd     *exec.Cmd
	pid     int
	address string
	// used is the CPU time of the servers before this one.
	used time.Duration
	// watcher reads the metrics.
	watcher *client
}

func (s *server) state() string  { return filepath.Join(s.dir, "state") }
func (s *server) config() string { return filepath.Join(s.dir, "config.yaml") }
func (s *server) log() string    { return filepath.Join(s.dir, "log") }

// configFor keeps every protection, and lifts the quotas that would throttle the load.
func configFor(o settings, tools int) object {
	return object{
		"serve": object{
			"listen": "127.0.0.1:0",
			"quotas": object{"sessions": o.sessions + o.clients, "requests_per_second": 1_000_000, "concurrent_calls": 2*o.clients + 8},
		},
		"policy":      object{"timeout": "5m"},
		"mcp_servers": object{"soak": object{"command": mcpProgram(o.dir), "args": []string{mcpMode, strconv.Itoa(tools)}, "workspace": "read"}},
	}
}

var listening = regexp.MustCompile(`"listening","url":"http://(127\.0\.0\.1:\d+)"`)

func (s *server) start(ctx context.Context, o settings, config object) (err error) {
	s.binary = o.mitten
	if s.dir, err = os.MkdirTemp(o.dir, "server-"); err != nil {
		return err
	}
	text, _ := json.Marshal(config) // it holds only strings and numbers
	if err := os.WriteFile(s.config(), text, 0o600); err != nil {
		return err
	}
	token, err := s.token(ctx, "watcher", "metrics")
	if err != nil {
		return err
	}
	if err := s.launch(ctx); err != nil {
		return err
	}
	s.watcher = newClient(s, token)
	return nil
}

func (s *server) launch(ctx context.Context) error {
	log, err := os.OpenFile(s.log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	earlier, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	cmd := exec.Command(s.binary, "serve", "--config", s.config(), "--state", s.state())
	cmd.Dir, cmd.Stderr = s.dir, log
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.pid = cmd, cmd.Process.Pid
	err = eventually(ctx, func() error {
		text, _ := os.ReadFile(s.log())
		if found := listening.FindSubmatch(text[min(int(earlier), len(text)):]); found != nil {
			s.address = string(found[1])
			return nil
		}
		return errors.New("the server does not listen")
	})
	if err != nil {
		return errors.Join(err, s.stop())
	}
	return nil
}

func (s *server) stop() error {
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // Wait reports an earlier end
	if err := s.cmd.Wait(); err != nil {
		return fmt.Errorf("the server ended with %w:\n%s", err, s.troubles())
	}
	return nil
}

// restart kills the server, just after calling last, and starts another at once. No process of the first may live on.
func (s *server) restart(ctx context.Context, last func()) error {
	s.up.Lock()
	defer s.up.Unlock()
	defer s.kills.begin()()
	last()
	orphans, born := descendants(s.pid), map[int]string{}
	for _, pid := range orphans {
		born[pid] = startTime(pid)
	}
	s.used, s.address = s.cpuTime(), ""
	_ = s.cmd.Process.Kill() // Wait reports an earlier end
	if err := s.cmd.Wait(); err == nil || err.Error() != "signal: killed" {
		return fmt.Errorf("the server had ended with %v:\n%s", err, s.troubles())
	}
	// Another step's deadline must not end the server.
	if err := s.launch(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return eventually(ctx, func() error {
		if orphans = slices.DeleteFunc(orphans, func(pid int) bool { return born[pid] == "" || startTime(pid) != born[pid] }); len(orphans) > 0 {
			return fmt.Errorf("the processes %v outlive their server", orphans)
		}
		return nil
	})
}

func (s *server) cpuTime() time.Duration { return s.used + cpuTime(s.family()...) }

// troubles returns the first lines of the log that are neither news nor warnings.
func (s *server) troubles() string {
	text, _ := os.ReadFile(s.log())
	var lines []string
	for line := range strings.Lines(string(text)) {
		if len(lines) < 40 && !strings.Contains(line, `"level":"INFO"`) && !strings.Contains(line, `"level":"WARN"`) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "")
}

// command runs mitten on the server's state folder.
func (s *server) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, s.binary, append(args, "--state", s.state())...)
}

func (s *server) token(ctx context.Context, user, role string) (string, error) {
	out, err := s.command(ctx, "token", "create", "--user", user, "--role", role).Output()
	if err != nil {
		return "", fmt.Errorf("create a token: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

func (s *server) metrics(ctx context.Context) (map[string]int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.watcher.url+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	reply, err := s.watcher.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		return nil, errors.Join(err, fmt.Errorf("/metrics: %s", reply.Status))
	}
	values := map[string]int{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if number, err := strconv.ParseFloat(value, 64); err == nil {
			values[name] = int(number)
		}
	}
	return values, nil
}

// liveHeap reads the metrics until their garbage has caused three collections,
// which also empties the pools, and returns the heap just after the last.
func (s *server) liveHeap(ctx context.Context) (int, error) {
	const collections = "go_gc_duration_seconds_count"
	first, err := s.metrics(ctx)
	now := first
	for err == nil && now[collections] < first[collections]+3 {
		now, err = s.metrics(ctx)
	}
	// The next collection is due at twice what the last one found alive.
	return now["go_memstats_next_gc_bytes"] / 2, err
}

func (s *server) family() []int { return append(descendants(s.pid), s.pid) }

// kill ends a descendant of the server. The process is pinned by a descriptor
// before it is checked, so the signal cannot reach another that takes its pid.
func (s *server) kill(pid int) error {
	p, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer p.Release() //nolint:errcheck // It only closes the descriptor.
	if !descends(pid, s.pid) {
		return fmt.Errorf("process %d does not descend from the server", pid)
	}
	return p.Kill()
}
