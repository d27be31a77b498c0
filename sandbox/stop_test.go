//go:build linux

package sandbox_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
)

func present(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

// Git runs in a session of its own, which a signal to the process group would miss.
func TestAStoppedGitLeavesNoLock(t *testing.T) {
	const commit = "git -c user.name=A -c user.email=a@example.com commit -qam x"
	for _, how := range []string{"cancel", "close"} {
		t.Run(how, func(t *testing.T) {
			dir := t.TempDir()
			box := start(t, policy.ForTools(dir))
			succeeds(t, box, "git init -q repo; cd repo; echo a >a; git add a")
			must(t, os.Chmod(put(t, dir, "repo/.git/hooks/pre-commit", "#!/bin/sh\ntest -e ../begun && exit; touch ../begun; sleep 60"), 0o755))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			cmd := box.Command(ctx, "bash", "-c", "cd repo; setsid -w "+commit+"; touch ../went-on")
			must(t, cmd.Start())
			eventually(t, "the hook's start", func() bool { return present(dir, "begun") })
			if !present(dir, "repo/.git/index.lock") {
				t.Fatal("control: git holds no lock")
			}
			if how == "close" {
				must(t, box.Close())
				box = start(t, policy.ForTools(dir))
			} else {
				cancel()
			}
			if err := cmd.Wait(); err == nil || errors.Is(err, context.Canceled) != (how == "cancel") || present(dir, "went-on") {
				t.Errorf("got %v; the script went on: %v", err, present(dir, "went-on"))
			}
			succeeds(t, box, "cd repo; "+commit)
		})
	}
}

func TestATimeoutInterruptsThenTerminatesThenKills(t *testing.T) {
	t.Parallel()
	box := start(t, policy.ForTools(t.TempDir()))
	out, err := timeOut(t, box, `trap 'echo TERM' TERM; trap 'echo INT' INT`, `while ((SECONDS < 120)); do sleep .1 & wait; done; echo spared`)
	if out != "INT\nTERM\n" || limitOf(err) != "timeout" {
		t.Errorf("got %q and %v", out, err)
	}
}

func TestCloseLetsWhatWasLeftRunningCleanUp(t *testing.T) {
	dir := t.TempDir()
	box := start(t, policy.ForTools(dir))
	succeeds(t, box, `(trap 'rm lock; exit' TERM; touch lock; sleep 60 & wait) >/dev/null 2>&1 & until test -e lock; do sleep .01; done`)
	if must(t, box.Close()); present(dir, "lock") {
		t.Error("the lock is still there")
	}
}

// Each limit holds the mark under some kind of isolation.
func TestAProcessCannotLeaveItsCommand(t *testing.T) {
	box, name := start(t, policy.ForTools(t.TempDir())), uniqueName()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// Beside another command, the end of this one cannot just take every process.
	succeeds(t, box, daemon(uniqueName()))
	cmd := box.Command(ctx, "bash", "-c", "(ulimit -x 0; ulimit -m 1000; "+daemon(name)+"); sleep 60")
	must(t, cmd.Start())
	eventually(t, "the daemon's start", func() bool { return runs(t, box, name) })
	cancel()
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) || runs(t, box, name) {
		t.Errorf("got %v; the daemon runs: %v", err, runs(t, box, name))
	}
	if out := succeeds(t, box, "ulimit -n 50 && ulimit -n"); !strings.HasSuffix(out, "50") {
		t.Errorf("control: another limit is %s", out)
	}
}
