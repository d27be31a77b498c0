package limits

import (
	"maps"
	"os"
	"os/exec"
	"path"
	"testing"

	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/internal/shortage"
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
	short := shortage.Watch()
	if shortagetest.During(t, func() { ownCgroups() }); short() == nil {
		t.Error("the shortage went unnoticed")
	}
	if got, want := ownCgroups(), cgroupsOf("self"); !maps.Equal(got, want) {
		t.Errorf("once it has passed, the cgroups are %v, want %v", got, want)
	}
}

func TestALackOfDescriptorsWeakensNoLimit(t *testing.T) {
	short := shortage.Watch()
	control, _ := adopting(t)
	if err := short(); err != nil {
		t.Fatalf("control: %v", err)
	}
	if len(control.folders) == 0 {
		return // the watchdog has every limit anyway
	}
	g := &Group{name: control.name + "-short", folders: map[string]int{}}
	for dir := range control.folders {
		beside := path.Join(path.Dir(dir), g.name)
		for name, step := range map[string]func(){
			"make":  func() { g.make(beside) },
			"join":  func() { g.join(dir, "cgroup.procs") },
			"read":  func() { read(dir, "cgroup.procs") },
			"write": func() { _ = write(dir, "cgroup.procs", "") },
			"count": func() { openCounter(dir, "cgroup.procs", "") },
		} {
			short := shortage.Watch()
			if shortagetest.During(t, step); short() == nil {
				t.Errorf("%s: the shortage went unnoticed", name)
			}
		}
		if remove(beside) == nil {
			t.Errorf("%s was left behind", beside)
		}
	}
}
