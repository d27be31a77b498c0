package limits

import (
	"maps"
	"os"
	"os/exec"
	"path"
	"testing"

	"github.com/mitten/mitten/internal/hostfs/shortagetest"
)

func TestALackOfDescriptorsIsNotTakenForNoCgroups(t *testing.T) {
	// It takes a new process, in which nothing is remembered yet.
	if os.Getenv("MITTEN_TEST_FRESH") == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "MITTEN_TEST_FRESH=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	var short, later cgroupFS
	shortagetest.During(t, func() { short.ownCgroups() })
	if short.err == nil {
		t.Error("the shortage went unnoticed")
	}
	if got, want := later.ownCgroups(), later.cgroupsOf("self"); !maps.Equal(got, want) {
		t.Errorf("once it has passed, the cgroups are %v, want %v", got, want)
	}
}

func TestALackOfDescriptorsWeakensNoLimit(t *testing.T) {
	control, _ := adopting(t)
	if len(control.folders) == 0 {
		return // the watchdog has every limit anyway
	}
	g := &Group{name: control.name + "-short", folders: map[string]int{}}
	for dir := range control.folders {
		beside := path.Join(path.Dir(dir), g.name)
		for name, step := range map[string]func(){
			"make":  func() { g.make(beside) },
			"join":  func() { g.join(dir, "cgroup.procs") },
			"read":  func() { g.read(dir, "cgroup.procs") },
			"write": func() { _ = g.write(dir, "cgroup.procs", "") },
			"count": func() { g.openCounter(dir, "cgroup.procs", "") },
		} {
			g.err = nil
			shortagetest.During(t, step)
			if g.Adopt(0) == nil {
				t.Errorf("%s: the shortage went unnoticed", name)
			}
		}
		if remove(beside) == nil {
			t.Errorf("%s was left behind", beside)
		}
	}
}
