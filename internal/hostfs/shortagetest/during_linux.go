package shortagetest

import (
	"testing"

	"golang.org/x/sys/unix"
)

// Limit leaves the process n descriptors. The test must not be parallel.
func Limit(t testing.TB, n uint64) (restore func()) {
	t.Helper()
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	return func() {
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
			t.Error(err)
		}
	}
}

// During runs f while the process can open nothing.
func During(t testing.TB, f func()) {
	t.Helper()
	defer Limit(t, 0)()
	f()
}

// FailsClosed checks that a protection holds, and that during a shortage it
// holds or gives an error. harm says what follows if it does neither.
func FailsClosed(t testing.TB, harm string, protects func() (bool, error)) {
	t.Helper()
	if holds, err := protects(); !holds || err != nil {
		t.Fatalf("control: %v, %v", holds, err)
	}
	During(t, func() {
		if holds, err := protects(); !holds && err == nil {
			t.Error(harm)
		}
	})
}
