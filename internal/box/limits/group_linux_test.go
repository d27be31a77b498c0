package limits

import (
	"crypto/rand"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
)

var someLimits = policy.Limits{Memory: 64 * policy.MiB, Processes: 10, CPUs: 0.5}

// adopting returns a group whose PID 1 is a process that only waits, and a function that ends both.
func adopting(t *testing.T) (*Group, func()) {
	t.Helper()
	child := exec.Command("sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	g := NewGroup(someLimits)
	end := sync.OnceFunc(func() {
		_ = child.Process.Kill()
		_ = child.Wait()
		g.Close()
	})
	t.Cleanup(end)
	if err := g.Adopt(child.Process.Pid); err != nil {
		t.Fatal(err)
	}
	return g, end
}

func checkFallback(t *testing.T, g *Group) {
	t.Helper()
	w := &Watchdog{limits: someLimits, group: g}
	if len(g.Join) > 0 || !w.watchesMemory() || !w.watchesProcesses() || !w.watchesCPUs() {
		t.Errorf("with no cgroup, the watchdog must take every limit: %+v", g)
	}
	if lack := g.Lack(); g.lack == nil || lack.Why == "" || lack.Fix == "" {
		t.Errorf("no cgroup, and no reason or fix: %+v", g.lack)
	}
}

func TestStaleCgroupsAreSwept(t *testing.T) {
	live, _ := adopting(t)
	if len(live.folders) == 0 {
		t.Log("no cgroup can be made here")
		checkFallback(t, live)
		return
	}
	if strings.Contains(live.origin, "systemd") { // which removes the scope, whatever becomes of Mitten
		checkScopeEnds(t)
		return
	}
	kept := map[string]bool{}
	for dir := range live.folders {
		// A killed Mitten leaves its folders, with no lock on them.
		stale := path.Join(path.Dir(dir), prefix+strings.ToLower(rand.Text()[:12]))
		foreign := stale + "-other"
		for _, made := range []string{stale, foreign} {
			if err := os.Mkdir(made, 0o755); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = remove(made) })
		}
		if fd, ok := live.lock(stale, 0); ok { // another test's Mitten may be sweeping it
			_ = os.Mkdir(path.Join(stale, commands), 0o755)
			_ = unix.Close(fd)
		}
		kept[dir], kept[foreign], kept[stale] = true, true, false
	}

	swept.Clear() // as in a new process
	next, end := adopting(t)
	end()
	for dir := range next.folders {
		kept[dir] = false
	}
	for dir, want := range kept {
		if !want { // our sweep passes over one that another has begun on
			if fd, ok := live.lock(dir, 0); ok {
				_ = unix.Close(fd)
			}
		}
		if got := exists(dir); got != want {
			t.Errorf("%s exists: %v, want %v", dir, got, want)
		}
	}
}

func checkScopeEnds(t *testing.T) {
	t.Helper()
	g, end := adopting(t)
	if now := g.cgroupsOf("self")[unified]; now != g.ownCgroups()[unified] {
		t.Errorf("this process was moved to %s", now)
	}
	scope := path.Dir(slices.Collect(maps.Keys(g.folders))[0])
	if path.Base(scope) != g.name+".scope" || !exists(scope) {
		t.Fatalf("no scope at %s", scope)
	}
	end()
	for deadline := time.Now().Add(time.Minute); exists(scope); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s outlived its process", scope)
		}
	}
}

func TestWatchdogTakesOverWithoutCgroups(t *testing.T) {
	own := new(cgroupFS).ownCgroups()
	t.Cleanup(func() { startedIn.value = own })
	missing := path.Join(t.TempDir(), "missing")
	startedIn.value = map[string]string{"memory": missing, "pids": missing, "cpu": missing, unified: missing}
	g, _ := adopting(t)
	checkFallback(t, g)
}
