package limits

import (
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// listing is a table whose list comes from a function.
type listing struct {
	procs.View
	list func() []procs.Process
}

func (l listing) List() ([]procs.Process, error) { return l.list(), nil }

// A cgroup counts a refused fork once, so the look that sees the count must see the crowd.
func TestABurstOfForksDuringALookIsFoundByTheNext(t *testing.T) {
	dir := t.TempDir()
	events := func(text string) {
		if err := os.WriteFile(dir+"/pids.events", []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	events("max 0\n")
	group := &Group{Processes: "v2", refused: new(cgroupFS).openCounter(dir, "pids.events", "max")}
	defer unix.Close(group.refused.fd)
	tasks := 1
	w := NewWatchdog(policy.Limits{Processes: 20}, group, listing{list: func() []procs.Process {
		seen := []procs.Process{{PID: 2, Mark: 7, Threads: tasks}}
		tasks = 20
		events("max 1\n")
		return seen
	}}, -1)
	if breaches, _, _ := w.Check(0); breaches != nil {
		t.Errorf("control: one task is a breach: %v", breaches)
	}
	if breaches, _, _ := w.Check(0); !slices.Equal(breaches, []Breach{{7, Processes}}) {
		t.Errorf("got %v", breaches)
	}
}
