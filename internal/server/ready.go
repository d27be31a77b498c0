package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
)

const (
	// trialLifetime is how long one trial answers for /readyz. Anyone may ask, so this bounds the sandboxes that they can start.
	trialLifetime = 5 * time.Second
	trialTimeout  = time.Minute
)

// readiness holds the newest trial of a sandbox.
type readiness struct {
	// stopping is set before a replica hands its sessions on, while it still answers.
	stopping atomic.Bool

	mu     sync.Mutex
	newest *trial
}

// A trial's other fields are set when done closes.
type trial struct {
	done  chan struct{}
	err   error
	ended time.Time
}

// readyz never asks the database. An outage would take every replica out of its
// Service at once, and clients would get a failed connection in place of the reason.
func (s *Server) readyz(w http.ResponseWriter, r *http.Request) {
	t, err := s.currentTrial()
	if err == nil {
		select {
		case <-t.done:
		case <-s.draining.Done():
		case <-r.Context().Done():
			return
		}
	}
	switch {
	case s.ready.stopping.Load() || s.draining.Err() != nil:
		http.Error(w, "shutting down", http.StatusServiceUnavailable)
	case t.err != nil: // its text may name the host's paths
		http.Error(w, "a sandbox cannot run a shell: the server's log says why", http.StatusServiceUnavailable)
	default:
		_, _ = io.WriteString(w, "ok\n")
	}
}

// currentTrial returns the trial that is running or has just ended, or else starts one. It fails only during a shutdown.
func (s *Server) currentTrial() (*trial, error) {
	s.ready.mu.Lock()
	defer s.ready.mu.Unlock()
	last := s.ready.newest
	if last != nil && (last.ended.IsZero() || time.Since(last.ended) < trialLifetime) {
		return last, nil
	}
	if err := s.begin(); err != nil {
		return nil, err
	}
	t := &trial{done: make(chan struct{})}
	s.ready.newest = t
	var previous error
	if last != nil {
		previous = last.err
	}
	go func() {
		defer s.work.Done()
		err := s.judge(previous)
		s.ready.mu.Lock()
		defer s.ready.mu.Unlock()
		t.err, t.ended = err, time.Now()
		close(t.done)
	}()
	return t, nil
}

// judge tries a shell. A replica without its lease may run no sandbox, which says nothing of its host, so the previous verdict stands.
func (s *Server) judge(previous error) error {
	leased := func() bool { return true }
	if s.Ownership != nil {
		lease, err := s.Ownership.Lease()
		if err != nil {
			return previous
		}
		leased = func() bool {
			now, _ := s.Ownership.Lease() // nil if there is none
			return now == lease
		}
	}
	err := s.tryShell()
	if err != nil && !leased() {
		return previous
	} else if err != nil && s.draining.Err() == nil {
		cause, fix := hint.Split(err)
		s.Logger.Error("not ready", "error", cause, "hint", cmp.Or(fix, "run mitten doctor"))
	}
	return err
}

// tryShell runs a shell under the server's policy, in a sandbox that belongs to no user and leaves nothing behind.
func (s *Server) tryShell() error {
	ctx, cancel := context.WithTimeout(s.draining, trialTimeout)
	defer cancel()
	workspace, err := os.MkdirTemp("", "mitten-ready-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(workspace)
	o := s.Runtime.Sandbox().Options
	o.State, o.History = "", nil
	o.Pool = nil // or anyone could use up the sessions' guests
	b, err := box.Start(ctx, s.Config.PolicyFor(workspace), o)
	if err != nil {
		return err
	}
	defer b.Close()
	var stdout, stderr strings.Builder
	process, err := b.Spawn(ctx, box.Command{Args: []string{"bash", "--noprofile", "--norc", "-c", "echo $((6 * 7))"}, Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		return fmt.Errorf("starting bash: %w", err)
	}
	exit, err := process.Wait()
	if err == nil && (exit.Code != 0 || stdout.String() != "42\n") {
		err = fmt.Errorf("bash exited with %d: %s", exit.Code, display.Printable(stderr.String(), 200))
	}
	return err
}
