//go:build linux

package sandbox_test

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/mitten/mitten/policy"
)

// BenchmarkWarmCommand runs /bin/true in turn in a warm sandbox and through
// os/exec, and reports both medians. The policy is the default one, with its
// limits on, in a git repository with a hidden .env file.
func BenchmarkWarmCommand(b *testing.B) {
	dir := b.TempDir()
	must(b, exec.Command("git", "init", "-q", dir).Run())
	put(b, dir, ".env", "KEY=value\n")
	box := start(b, policy.ForTools(dir))
	timed := func(run func() error) time.Duration {
		began := time.Now()
		must(b, run())
		return time.Since(began)
	}
	var confined, bare []time.Duration
	for b.Loop() {
		confined = append(confined, timed(func() error { return box.Command(b.Context(), "/bin/true").Run() }))
		bare = append(bare, timed(func() error { return exec.Command("/bin/true").Run() }))
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2]) / float64(time.Microsecond)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(confined), "µs/confined")
	b.ReportMetric(median(bare), "µs/bare")
	b.ReportMetric(median(confined)/median(bare), "ratio")
}
