//go:build linux

package sandbox_test

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// BenchmarkStartBesideALargeHeap starts sandboxes with and without 2 GiB of
// live heap, in turn. A fork that copied the page tables would show here.
func BenchmarkStartBesideALargeHeap(b *testing.B) {
	p, state := policy.ForTools(b.TempDir()), sandbox.WithState(b.TempDir())
	times := map[int][]float64{}
	for b.Loop() {
		for _, size := range []int{0, 2 << 30} {
			heap := bytes.Repeat([]byte{1}, size)
			debug.FreeOSMemory()
			for range 20 {
				began := time.Now()
				box := start(b, p, state)
				must(b, box.Command(b.Context(), "/bin/true").Run())
				times[size] = append(times[size], time.Since(began).Seconds()*1000)
				must(b, box.Close())
			}
			runtime.KeepAlive(heap)
		}
	}
	b.ReportMetric(0, "ns/op")
	for size, unit := range map[int]string{0: "ms-small", 2 << 30: "ms-large"} {
		slices.Sort(times[size])
		b.ReportMetric(times[size][len(times[size])/2], unit)
	}
}
