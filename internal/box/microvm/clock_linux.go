//go:build amd64 || arm64

package microvm

import "time"

// clockKHz measures the host's time-stamp counter, which an emulated guest reads as its own.
func clockKHz() int {
	// A reading is good if nothing came between it and the time.
	read := func() (at time.Time, count int64) {
		for best, tries := time.Hour, 0; tries < 20; tries++ {
			before, now := time.Now(), ticks()
			if took := time.Since(before); took < best {
				best, at, count = took, before, now
			}
		}
		return at, count
	}
	began, first := read()
	time.Sleep(10 * time.Millisecond)
	ended, last := read()
	return int(float64(last-first) / ended.Sub(began).Seconds() / 1000)
}

func ticks() int64
