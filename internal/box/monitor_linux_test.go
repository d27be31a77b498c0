//go:build amd64 || arm64

package box

import (
	"context"
	"io"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

func TestABreachFoundAsItsCommandEndsIsActedOn(t *testing.T) {
	p := policy.ForTools(t.TempDir())
	p.Limits.Processes = 20
	b, err := Start(t.Context(), p, Options{State: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	b.nextLook = time.Now() // so that the only look is the test's
	// Until its output is read, the command's account stays open.
	output, stdout := io.Pipe()
	command, err := b.Spawn(t.Context(), Command{Stdout: stdout, Args: []string{
		"perl", "-e", `for (1..60) { $pid = fork // last; $pid or sleep(20), exit } print "full"`,
	}})
	if err != nil {
		t.Fatal(err)
	}
	for ended := false; !ended; time.Sleep(time.Millisecond) {
		command.mu.Lock()
		ended = command.ended
		command.mu.Unlock()
	}
	list := func() []procs.Process {
		all, err := b.table.List()
		if err != nil {
			t.Fatal(err)
		}
		return all
	}
	runs := func(p procs.Process) bool { return !p.Zombie }
	if !slices.ContainsFunc(list(), runs) {
		t.Error("control: nothing was left running")
	}
	b.look()
	_ = output.Close() // what it says is of no matter
	exit, _ := command.Wait()
	if exit.Limit == nil || exit.Limit.Name != limits.Processes || len(exit.Left) > 0 || slices.ContainsFunc(list(), runs) {
		t.Errorf("the limit is %v, with %d processes left", exit.Limit, len(list()))
	}
}

func TestACommandThatIsStartingIsNoStray(t *testing.T) {
	b, err := Start(t.Context(), policy.ForTools(t.TempDir()), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	run := func(args ...string) {
		command, err := b.Spawn(t.Context(), Command{Args: args})
		if err == nil {
			_, err = command.Wait()
		}
		if err != nil {
			t.Error(err)
		}
	}
	var starting sync.WaitGroup
	ctx, done := context.WithCancel(t.Context())
	starting.Go(func() {
		defer done()
		for range 30 {
			run("true")
		}
	})
	for ; ctx.Err() == nil; runtime.Gosched() {
		if strays := b.Strays(); len(strays) > 0 {
			t.Errorf("%q counts as left running", strays[0].Command)
			break
		}
	}
	starting.Wait()
	if run("sh", "-c", "sleep 20 &"); len(b.Strays()) != 1 {
		t.Errorf("control: the strays are %v", b.Strays())
	}
}
