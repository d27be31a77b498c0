package wire

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestNoDeadlinePassesWhilePID1IsExcused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Client{done: make(chan struct{})}
		c.kill = func() {}
		c.Deadline(time.Second)
		expect := c.Excuse()
		time.Sleep(time.Minute)
		expect()
		if time.Sleep(time.Second - 1); c.Err() != nil {
			t.Fatalf("it was ended: %v", c.Err())
		}
		if time.Sleep(2 * time.Second); c.Err() == nil {
			t.Error("it is excused for good")
		}
	})
}

func TestAMachineThatIsWorkingGetsOvertime(t *testing.T) {
	for works, ends := range map[time.Duration]time.Duration{0: time.Second, 20 * time.Second: 20 * time.Second, time.Hour: time.Second + mostOvertime} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			c := &Client{done: make(chan struct{}), kill: func() {}, Working: func() bool { return time.Since(began) < works }}
			c.Deadline(time.Second)
			if <-c.Done(); time.Since(began) < ends || time.Since(began) > ends+2*restTime {
				t.Errorf("one that works for %v was ended after %v", works, time.Since(began))
			}
		})
	}
}
