package limits

import (
	"crypto/rand"
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
)

var someLimits = policy.Limits{Memory: 64 * policy.MiB, Processes: 10, CPUs: 0.5}

func exists(dir string) bool { return unix.Access(dir, unix.F_OK) == nil }

func checkFallback(t *testing.T, g *Group) {
	t.Helper()
	w := &Watchdog{limits: someLimits, group: g}
	if len(g.Join) > 0 || !w.watchesMemory() || !w.watchesProcesses() || !w.watchesCPUs() {
		t.Errorf("with no cgroup, the watchdog must take every limit: %+v", g)
	}
	if err := g.Adopt(os.Getpid()); err != nil {
		t.Errorf("adopt with no cgroup: %v", err)
	}
}

func TestStaleCgroupsAreSwept(t *testing.T) {
	live := NewGroup(someLimits)
	defer live.Close()
	if len(live.folders) == 0 {
		t.Log("no cgroup can be made here")
		checkFallback(t, live)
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
		_ = os.Mkdir(path.Join(stale, commands), 0o755) // another test's Mitten may have swept it already
		kept[dir], kept[foreign], kept[stale] = true, true, false
	}

	swept.Clear() // as in a new process
	next := NewGroup(someLimits)
	next.Close()
	for dir := range next.folders {
		kept[dir] = false
	}
	for dir, want := range kept {
		if got := exists(dir); got != want {
			t.Errorf("%s exists: %v, want %v", dir, got, want)
		}
	}
}

func TestWatchdogTakesOverWithoutCgroups(t *testing.T) {
	own, controllers := ownCgroups, delegated
	t.Cleanup(func() { ownCgroups, delegated = own, controllers })
	missing := path.Join(t.TempDir(), "missing")
	ownCgroups = func() map[string]string {
		return map[string]string{"memory": missing, "pids": missing, "cpu": missing, unified: missing}
	}
	delegated = func() []string { return []string{"memory", "pids", "cpu"} }

	g := NewGroup(someLimits)
	defer g.Close()
	checkFallback(t, g)
}
