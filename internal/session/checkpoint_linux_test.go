//go:build amd64 || arm64

package session

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// kinds returns those for a test, unless a run has asked for a microVM, which is too slow for every run.
func kinds(usual ...string) []string {
	if os.Getenv("MITTEN_TEST_ISOLATION") == "microvm" {
		return []string{"microvm"}
	}
	return usual
}

func isolated(t *testing.T, isolation string) *Runtime {
	t.Helper()
	c, state := config.Default(), t.TempDir()
	c.Isolation, c.GVisor.Path = isolation, os.Getenv("MITTEN_TEST_RUNSC")
	if isolation == "gvisor" && c.GVisor.Path == "" {
		t.Skip("MITTEN_TEST_RUNSC is not set: run scripts/test")
	}
	if isolation == "microvm" { // a small machine boots sooner
		c.MicroVM = config.MicroVM{Accel: "tcg", Kernel: os.Getenv("MITTEN_TEST_KERNEL"), Virtiofsd: os.Getenv("MITTEN_TEST_VIRTIOFSD")}
		c.Policy.Limits.Memory, c.Policy.Limits.Tmp, c.Policy.Limits.CPUs = 512*policy.MiB, 0, 1
	}
	rt := must(New(Options{Config: c, State: state, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() {
		if err := errors.Join(rt.Close(), layer.Remove(filepath.Join(state, "volumes")), layer.Remove(filepath.Join(state, "layers"))); err != nil {
			t.Error(err)
		}
	})
	return rt
}

func onImage(t *testing.T, rt *Runtime) *Session {
	t.Helper()
	return must(rt.OpenFor(t.Context(), Request{Terms: Terms{Image: imagetest.Tiny(t)}}))
}

// plain is a session as a server makes one, on the host's system.
func plain(t *testing.T, rt *Runtime) *Session {
	t.Helper()
	workspace := filepath.Join(rt.sandbox.State, "users", "ann", "PLAIN")
	if err := os.MkdirAll(workspace, 0o700); err != nil {
		t.Fatal(err)
	}
	return must(rt.Open(Terms{ID: "PLAIN", Workspace: workspace, Own: true, Lasting: true, Apart: true}))
}

func approved(t *testing.T, s *Session, name string, args map[string]any) (out struct{ ID, Stdout, Stderr, Screen string }) {
	t.Helper()
	r := s.Call(t.Context(), name, must(json.Marshal(args)), CallOptions{Approved: true})
	if !r.OK || json.Unmarshal(r.Output, &out) != nil {
		t.Fatalf("%s %v: %s", name, args, r.Text())
	}
	return out
}

func wantShell(t *testing.T, s *Session, command, want string) {
	t.Helper()
	if out := approved(t, s, "system:shell", map[string]any{"command": command}); strings.TrimSpace(out.Stdout) != want || out.Stderr != "" {
		t.Errorf("%s: got %q and %q, want %q", command, out.Stdout, out.Stderr, want)
	}
}

func TestRestoreAndForkGiveTheFilesOfThatMoment(t *testing.T) {
	t.Parallel()
	type variant struct {
		isolation string
		open      func(*testing.T, *Runtime) *Session
	}
	variants := map[string]variant{"plain": {kinds("")[0], plain}}
	for _, isolation := range kinds("namespaces", "gvisor") {
		variants["image under "+isolation] = variant{isolation, onImage}
	}
	for name, c := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, rt := t.Context(), isolated(t, c.isolation)
			s := c.open(t, rt)
			const show = `cat ~/note d/f .env; ls d; [ "$PWD" = "$(cat where)" ] && echo here`
			wantShell(t, s, "mkdir d; echo one >d/f; echo home >~/note; echo A=1 >.env; pwd >where", "")
			first := must(s.Checkpoint(ctx, "first"))
			wantShell(t, s, "echo two >d/f; touch d/g; echo away >~/note", "")
			twin := must(s.Fork(ctx))
			wantShell(t, twin, show+"; rm -r d", "away\ntwo\nA=1\nf\ng\nhere")
			wantShell(t, s, show, "away\ntwo\nA=1\nf\ng\nhere")

			approved(t, s, "process:start", map[string]any{"command": "sleep 1000"})
			if before := must(s.History(ctx, 0)); len(before) == 0 {
				t.Error("there is no history to forget")
			}
			if err := s.Restore(ctx, first); err != nil {
				t.Fatal(err)
			}
			if left := must(s.History(ctx, 0)); len(left) > 0 || len(must(os.ReadDir(s.Workspace()))) > 0 {
				t.Errorf("history has %v, and the folder %v", left, must(os.ReadDir(s.Workspace())))
			}
			wantShell(t, s, show+"; cat /proc/[0-9]*/comm 2>/dev/null | grep -c sleep; true", "home\none\nA=1\nf\nhere\n0")

			wantShell(t, s, "echo six >d/f", "")
			must(s.Checkpoint(ctx, "second"))
			if err := rt.Checkpoints().Delete(s.user, "first"); err != nil {
				t.Fatal(err)
			}
			wantShell(t, must(rt.OpenFor(ctx, Request{Checkpoint: "second"})), show, "home\nsix\nA=1\nf\nhere")
			wantShell(t, twin, "cat ~/note; ls d 2>/dev/null; true", "away")

			var recorded []string
			_ = must(rt.state()).log.List(ctx, audit.Filter{}, func(r audit.Record) error {
				if strings.HasPrefix(r.Tool, "session:") && r.Outcome == "ok" {
					recorded = append(recorded, r.Tool)
				}
				return nil
			})
			if slices.Sort(recorded); fmt.Sprint(recorded) != "[session:checkpoint session:checkpoint session:fork session:restore]" {
				t.Errorf("the trail has %v", recorded)
			}
		})
	}
}

func TestAPlainSessionKeepsARestoreWhenItResumes(t *testing.T) {
	t.Parallel()
	rt := isolated(t, "")
	s := plain(t, rt)
	wantShell(t, s, "echo one >f", "")
	c := must(s.Checkpoint(t.Context(), ""))
	wantShell(t, s, "echo two >f", "")
	if err := errors.Join(s.Restore(t.Context(), c), rt.Checkpoints().Delete(s.user, c.ID), s.Close()); err != nil {
		t.Fatal(err)
	}
	wantShell(t, plain(t, rt), "cat f", "one")
}

// The writer keeps a and z at most one apart, and a copy has m to get through between them. Its neighbour keeps reaping children.
const counts = `head -c 2000000 /dev/zero >m; (while :; do sleep 0.01; done) & i=100000000; while :; do i=$((i+1)); echo -n $i 1<>a; echo -n $i 1<>z; done`

func TestACheckpointIsOfOneMomentAndProcessesGoOn(t *testing.T) {
	t.Parallel()
	for _, isolation := range kinds("namespaces", "gvisor") {
		t.Run(isolation, func(t *testing.T) {
			t.Parallel()
			ctx, rt := t.Context(), isolated(t, isolation)
			s := onImage(t, rt)
			wantShell(t, s, "mkdir own side", "")
			approved(t, s, "process:start", map[string]any{"command": "echo $$ >stopped; kill -STOP $$; sleep 1000"})
			wantShell(t, s, `until [ -s stopped ] && [ "$(cut -d' ' -f3 /proc/$(cat stopped)/stat)" = T ]; do sleep 0.01; done`, "")
			approved(t, s, "process:start", map[string]any{"command": counts, "cwd": "own"})
			dirs := []string{"own"}
			if isolation == "namespaces" { // elsewhere a second sandbox is slow, and shows nothing more
				side := must(s.scope.BoxFor(ctx, scope.Confinement{Name: "side", Policy: s.scope.Policy}))
				must(side.Spawn(ctx, box.Command{Args: []string{"sh", "-c", counts}, Dir: "side", Background: true}))
				dirs = append(dirs, "side")
			}
			grows := "for d in " + strings.Join(dirs, " ") + `; do until [ -s $d/z ]; do sleep 0.01; done; n=$(cat $d/z); while [ $(cat $d/z) = $n ]; do sleep 0.01; done; done`
			for range 2 {
				wantShell(t, s, grows, "")
				layers := must(s.Checkpoint(ctx, "")).Base.Layers
				count := func(file string) int {
					return must(strconv.Atoi(string(must(os.ReadFile(filepath.Join(rt.sandbox.State, "layers", layers[len(layers)-1], "app", file))))))
				}
				for _, dir := range dirs {
					if gap := count(dir+"/a") - count(dir+"/z"); gap != 0 && gap != 1 {
						t.Errorf("the files in %s are %d apart", dir, gap)
					}
				}
			}
			from := must(s.scope.Source(ctx))
			read := func() string { return string(must(os.ReadFile(filepath.Join(from.Upper, "app/own/z")))) }
			thaw := must(from.Freeze())
			before := read()
			time.Sleep(200 * time.Millisecond)
			after := read()
			if thaw(); after != before {
				t.Errorf("frozen, it counted from %s to %s", before, after)
			}
			wantShell(t, s, grows+"; cut -d' ' -f3 /proc/$(cat stopped)/stat", "T")
		})
	}
}

// A guest's kernel keeps such a write to itself for half a minute, unless it is asked.
func TestACheckpointHasWhatWasWrittenToAMappedFile(t *testing.T) {
	t.Parallel()
	rt := isolated(t, kinds("")[0])
	s := plain(t, rt)
	const writes = `import mmap, time
with open("mapped", "r+b") as file:
    memory = mmap.mmap(file.fileno(), 0)
    memory[:] = b"new"
    open("ready", "w").close()
    time.sleep(1000)`
	wantShell(t, s, "echo -n old >mapped", "")
	approved(t, s, "process:start", map[string]any{"command": "/usr/bin/python3", "args": []string{"-ISc", writes}})
	wantShell(t, s, "until [ -e ready ]; do sleep 0.01; done", "")
	layers := must(s.Checkpoint(t.Context(), "")).Base.Layers
	if got := must(os.ReadFile(filepath.Join(rt.sandbox.State, "layers", layers[len(layers)-1], layer.Workspace, "mapped"))); string(got) != "new" {
		t.Errorf("the checkpoint has %q", got)
	}
	wantShell(t, s, "cat mapped", "new")

	// So does the session's end, for a program that outlasts the signals.
	wantShell(t, s, "echo -n old >last; rm ready", "")
	lasts := "import signal\nfor s in 2, 15: signal.signal(s, signal.SIG_IGN)\n" + strings.Replace(writes, `"mapped"`, `"last"`, 1)
	approved(t, s, "process:start", map[string]any{"command": "/usr/bin/python3", "args": []string{"-ISc", lasts}})
	wantShell(t, s, "until [ -e ready ]; do sleep 0.01; done", "")
	workspace := s.Workspace()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if got := must(os.ReadFile(filepath.Join(workspace, "last"))); string(got) != "new" {
		t.Errorf("after the end, the file has %q", got)
	}
}

func TestAShellKeepsItsJobThroughACheckpoint(t *testing.T) {
	t.Parallel()
	s := onImage(t, isolated(t, kinds("")[0]))
	id := approved(t, s, "process:start", map[string]any{"command": "bash", "args": []string{"--norc", "-i"}, "terminal": true}).ID
	typed := func(text string) { approved(t, s, "process:input", map[string]any{"id": id, "text": text}) }
	typed("sh -c 'echo >ready; read word; echo $word >got'; echo $? >status\n")
	wantShell(t, s, "until [ -s ready ]; do sleep 0.01; done", "")
	for range 3 {
		must(s.Checkpoint(t.Context(), ""))
	}
	typed("hello\nexit\n")
	wantShell(t, s, "until [ -s status ]; do sleep 0.01; done; cat status got", "0\nhello")
}

func TestCallsMayMeetCheckpointsAndRestores(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := onImage(t, isolated(t, kinds("")[0]))
	done := make(chan struct{})
	var callers sync.WaitGroup
	for name, args := range map[string]string{
		"system:shell":  `{"command": "mkdir -p /x/y d/e; echo >/x/y/z; rm -r /x d"}`,
		"fs:write_file": `{"path": "f", "content": "whole"}`,
	} {
		callers.Go(func() {
			for {
				s.Call(ctx, name, []byte(args), CallOptions{Approved: true}) // a restore ends some
				select {
				case <-done:
					return
				case <-time.After(time.Millisecond):
				}
			}
		})
	}
	for range 4 {
		_, err := s.Checkpoint(ctx, "")
		c, again := s.Checkpoint(ctx, "")
		if err = errors.Join(err, again); err == nil {
			err = s.Restore(ctx, c)
		}
		if err != nil {
			t.Error(err)
		}
	}
	close(done)
	callers.Wait()
	wantShell(t, s, "cat f 2>/dev/null || echo whole", "whole")
}

func TestWhatCannotBeCheckpointedOrRestored(t *testing.T) {
	t.Parallel()
	ctx, rt := t.Context(), isolated(t, "")
	refused := func(err error, text string) {
		t.Helper()
		if _, ok := errors.AsType[*tool.Error](err); !ok || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
	s := onImage(t, rt)
	wantShell(t, s, "echo first >f", "")
	c := must(s.Checkpoint(ctx, "ready"))
	wantShell(t, s, "echo kept >f", "")

	folder := must(rt.Open(Terms{Workspace: t.TempDir()}))
	_, err := folder.Checkpoint(ctx, "")
	refused(err, "a folder of the host's")
	refused(folder.Restore(ctx, c), "a folder of the host's")
	_, err = plain(t, isolated(t, "landlock")).Checkpoint(ctx, "")
	refused(err, "need mounts")
	refused(plain(t, rt).Restore(ctx, c), "another image")

	if _, err := s.Checkpoint(ctx, "ready"); !errors.Is(err, checkpoint.ErrExists) {
		t.Errorf("a name that is taken: %v", err)
	}
	if _, err := rt.OpenFor(ctx, Request{Terms: Terms{User: "bob"}, Checkpoint: c.ID}); !errors.Is(err, checkpoint.ErrNotFound) {
		t.Errorf("another user's: %v", err)
	}
	if err := rt.Checkpoints().Delete(s.user, "ready"); err != nil {
		t.Fatal(err)
	}
	if err := s.Restore(ctx, c); !errors.Is(err, checkpoint.ErrNotFound) {
		t.Errorf("a deleted one: %v", err)
	}
	wantShell(t, s, "cat f", "kept")
}

func TestAForksCopyGoesWithIt(t *testing.T) {
	t.Parallel()
	rt := isolated(t, "")
	copies := func() int { return len(must(filepath.Glob(filepath.Join(rt.sandbox.State, "layers", "own-*")))) }
	s := onImage(t, rt)
	wantShell(t, s, "echo one >f", "")
	twin := must(s.Fork(t.Context()))
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	rt.collect(false)
	wantShell(t, twin, "cat f", "one")
	if held, err := copies(), rt.Close(); held != 1 || err != nil || copies() != 0 {
		t.Errorf("%d layers became %d: %v", held, copies(), err)
	}
}
