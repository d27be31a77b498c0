//go:build amd64 || arm64

package box

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// stubborn is a table of processes that no signal ends, and that takes a while to list.
type stubborn struct {
	procs.View
	list  []procs.Process
	delay time.Duration

	interrupted []int
	terminated  time.Time
}

func (s *stubborn) List() ([]procs.Process, error) {
	time.Sleep(s.delay)
	return slices.Clone(s.list), nil
}

func (s *stubborn) Signal(pid int, signal unix.Signal) {
	switch signal {
	case unix.SIGINT:
		s.interrupted = append(s.interrupted, pid)
	case unix.SIGTERM:
		s.terminated = time.Now()
	}
}

func (s *stubborn) interrupt(t *testing.T) {
	b := newBox(Kind{}, policy.Limits{})
	b.pid1, b.table = new(wire.Client), s
	b.interrupt(t.Context(), procs.WithMark(0))
}

func TestAParentIsSignalledBeforeItsChildren(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The PIDs have wrapped around. Only a guest that lies has the last one.
		table := &stubborn{list: []procs.Process{{PID: 300, Parent: 32767}, {PID: 301, Parent: 300}, {PID: 32767, Parent: 1}, {PID: 7, Parent: 7}}}
		if table.interrupt(t); !slices.Equal(table.interrupted, []int{32767, 300, 301, 7}) {
			t.Errorf("the order was %v", table.interrupted)
		}
	})
}

func TestSIGTERMLeavesTimeToCleanUpHoweverLateItIs(t *testing.T) {
	for _, delay := range []time.Duration{0, 700 * time.Millisecond, 4 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			table := &stubborn{list: []procs.Process{{PID: 2, Parent: 1}}, delay: delay}
			table.interrupt(t)
			if left := time.Since(table.terminated); left < time.Second || left > 2*time.Second+delay {
				t.Errorf("with looks of %v, the kill came %v after SIGTERM", delay, left)
			}
		})
	}
}
