//go:build linux

package sandbox_test

import (
	"bytes"
	"fmt"
	"os"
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

// BenchmarkStartInALargeTree starts sandboxes in an empty workspace, and in one
// whose 100,000 files in 10,000 folders have been searched for secrets before.
func BenchmarkStartInALargeTree(b *testing.B) {
	large, state := b.TempDir(), sandbox.WithState(b.TempDir())
	for i := range 100_000 {
		dir := fmt.Sprintf("%s/%d/%d", large, i/1000, i/10%100)
		must(b, os.MkdirAll(dir, 0o755))
		must(b, os.WriteFile(fmt.Sprintf("%s/%d.c", dir, i), nil, 0o644))
	}
	time.Sleep(3 * time.Second) // a folder that has just changed is not remembered
	for name, dir := range map[string]string{"empty": b.TempDir(), "large": large} {
		must(b, start(b, policy.ForTools(dir), state).Close())
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				box := start(b, policy.ForTools(dir), state)
				must(b, box.Command(b.Context(), "/bin/true").Run())
				must(b, box.Close())
			}
		})
	}
}
