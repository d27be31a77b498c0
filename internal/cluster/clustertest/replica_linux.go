package clustertest

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A Replica is one mitten-cluster serve. It keeps its name, state folder and URL from one start to the next.
type Replica struct {
	Name, State string
	// URL is set at the first start.
	URL string
	// Env adds to its environment at the next start. "DATABASE="+link.URL gives it a link of its own.
	Env []string

	cluster *Cluster
	process *process
}

// Start starts a replica that does not run, and waits until it answers.
func (r *Replica) Start(t testing.TB) {
	t.Helper()
	r.launch(t)
	r.await(t)
}

func (r *Replica) launch(t testing.TB) {
	t.Helper()
	if r.Running() {
		t.Fatalf("%s runs already", r.Name)
	}
	if r.URL == "" {
		address, err := freeAddress()
		must(t, err)
		r.URL = "http://" + address
	}
	cmd := r.cluster.command(t, r.Name, "serve", "--state", r.State, "--listen", strings.TrimPrefix(r.URL, "http://"))
	cmd.Args, cmd.Env = append(cmd.Args, r.cluster.flags...), append(cmd.Env, r.Env...)
	var err error
	r.process, err = start(cmd, r.log(), syscall.SIGKILL)
	must(t, err)
}

func (r *Replica) await(t testing.TB) {
	t.Helper()
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Timeout}
	must(t, r.process.await(r.log(), func() error {
		reply, err := web.Get(r.URL + "/healthz")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return errors.New(reply.Status)
		}
		return nil
	}))
}

// Kill ends the replica as a crash would.
func (r *Replica) Kill(t testing.TB) { t.Helper(); must(t, r.process.stop(syscall.SIGKILL)) }

// Drain sends SIGTERM, and waits for the replica to exit with 0.
func (r *Replica) Drain(t testing.TB) {
	t.Helper()
	r.Signal(syscall.SIGTERM)
	if err := r.Wait(t); err != nil {
		t.Fatalf("%s, told to stop: %v", r.Name, err)
	}
}

// Pause stops the replica's own process, and none of its sandboxes.
func (r *Replica) Pause() {
	// The others run on until one thread has taken the signal.
	for r.Signal(syscall.SIGSTOP); r.Running() && !r.process.stopped(); {
		time.Sleep(time.Millisecond)
	}
}

// Resume ends a pause.
func (r *Replica) Resume() { r.Signal(syscall.SIGCONT) }

// Signal does nothing to a replica that does not run.
func (r *Replica) Signal(s syscall.Signal) { r.process.signal(s) }

// Wait waits for the replica to exit, and says how it did.
func (r *Replica) Wait(t testing.TB) error {
	t.Helper()
	must(t, r.process.stop(0))
	return r.process.err
}

// Wipe kills the replica, and takes its volume away. It returns the folder in which that now lies.
func (r *Replica) Wipe(t testing.TB) (old string) {
	t.Helper()
	r.Kill(t)
	old = fmt.Sprintf("%s.%d", r.State, r.process.pid)
	must(t, os.Rename(r.State, old))
	return old
}

// Running reports whether the process has yet to exit.
func (r *Replica) Running() bool { return r.process.running() }

// PID is that of its last start.
func (r *Replica) PID() int { return r.process.pid }

// Log is all that the replica has printed, over all its starts.
func (r *Replica) Log() string {
	text, _ := os.ReadFile(r.log()) // there is none before the first start
	return string(text)
}

func (r *Replica) log() string { return r.State + ".log" }

func (r *Replica) finish(t testing.TB) {
	r.Kill(t)
	log := r.Log()
	for _, never := range []string{DatabasePassword, ObjectsSecret, "\npanic: ", "\nfatal error: ", "http: panic serving", "http2: panic serving"} {
		if at := strings.Index(log, never); at >= 0 {
			t.Errorf("the log of %s holds %q:\n%s", r.Name, never, log[max(0, at-200):min(len(log), at+2000)])
		}
	}
	if t.Failed() {
		t.Logf("the log of %s ends:\n%s", r.Name, tail(r.log()))
	}
}
