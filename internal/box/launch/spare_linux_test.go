//go:build amd64 || arm64

package launch

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1"
)

// kept waits for the spare, and leaves it in place.
func kept(s *Spare) Child {
	child, _ := s.take(s.name)
	s.next = make(chan Child, 1)
	s.next <- child
	return child
}

func TestASpareIsUsedOnceAndEndsWithItsOwner(t *testing.T) {
	var s Spare
	take := func() int {
		child, err := s.Take(pid1.Name)
		if err != nil {
			t.Fatal(err)
		}
		defer child.Discard()
		s.Refill(pid1.Name)
		return child.PID
	}
	if take(); s.next != nil {
		t.Error("a single start has left a spare")
	}
	take()
	if ready, got := kept(&s).PID, take(); got != ready {
		t.Errorf("got process %d, while %d was ready", got, ready)
	}
	dead := kept(&s)
	_ = unix.Kill(dead.PID, unix.SIGKILL)
	_ = unix.Waitid(unix.P_PID, dead.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT|unix.WALL, nil)
	if take() == dead.PID {
		t.Error("a spare that had died was handed out")
	}
	last := kept(&s)
	if s.Close(); unix.Kill(last.PID, 0) == nil {
		t.Error("the spare outlives Close")
	}
	if s.Refill(pid1.Name); s.next != nil {
		t.Error("a closed Spare has booted another")
	}
}

func TestAHeadStartIsUsedOrLeavesNothing(t *testing.T) {
	take := func(name string) int {
		child, err := (*Spare)(nil).Take(name)
		if err != nil {
			t.Fatal(err)
		}
		child.Discard()
		return child.PID
	}
	t.Cleanup(func() { ahead = Spare{} })
	Ahead(pid1.Name)
	ready := kept(&ahead).PID
	if take(pid1.StageName) == ready {
		t.Error("it served a start under another name")
	}
	if got := take(pid1.Name); got != ready {
		t.Errorf("got process %d, while %d was ready", got, ready)
	}
	Ahead(pid1.Name)
	unused := kept(&ahead).PID
	if DiscardAhead(); unix.Kill(unused, 0) == nil {
		t.Error("one that no start took is still there")
	}
}
