//go:build amd64 || arm64

package box

import (
	"context"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/policy"
)

func TestAPoolThatCannotBootSaysWhyAndTriesAgain(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	pool, failures := new(Pool), 0
	pool.Keep(ctx, MicroVM{Warm: 1, QEMU: t.TempDir() + "/missing"}, "", policy.Limits{}, func(err error) {
		if _, fix := hint.Split(err); fix == "" || pool.Waiting() > 0 {
			t.Errorf("%d wait after %v", pool.Waiting(), err)
		}
		if failures++; failures == 2 {
			stop()
		}
	})
	if failures != 2 {
		t.Errorf("it gave up after %d failures", failures)
	}
}

// BenchmarkWarmGuest times a sandbox's start and first command, in turn with a boot and with a warm guest, and reports both medians.
func BenchmarkWarmGuest(b *testing.B) {
	if os.Getenv("MITTEN_TEST_KERNEL") == "" {
		b.Skip("MITTEN_TEST_KERNEL is not set: run scripts/test")
	}
	p, cold := policy.ForTools(b.TempDir()), emulated()
	p.Limits.Memory, p.Limits.Tmp = 2*policy.GiB, 0 // a server's default
	cold.State, cold.MicroVM.Warm = b.TempDir(), 1
	warm := cold
	warm.Pool = new(Pool)
	ctx, stop := context.WithCancel(b.Context())
	var keeper sync.WaitGroup
	keeper.Go(func() {
		warm.Pool.Keep(ctx, warm.MicroVM, warm.State, p.Limits, func(err error) { b.Error(err); stop() })
	})
	defer keeper.Wait()
	defer stop()

	times := map[string][]time.Duration{}
	for b.Loop() {
		for name, o := range map[string]Options{"cold": cold, "warm": warm} {
			for warm.Pool.Waiting() == 0 && ctx.Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			began := time.Now()
			box, err := Start(ctx, p, o)
			if err != nil {
				b.Fatal(err)
			}
			bash(b, box, ":")
			times[name] = append(times[name], time.Since(began))
			_ = box.Close()
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, "ms/"+name)
	}
}
