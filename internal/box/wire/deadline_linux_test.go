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
