//go:build amd64 || arm64

package microvm

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

const (
	// After a guest has failed, the next boots this much later. The pause doubles until one is taken.
	firstPause, longestPause = 250 * time.Millisecond, time.Minute
	// answerTimeout is how long a sandbox waits for a warm guest before it does without.
	answerTimeout = 10 * time.Second
)

// A Pool holds guests that have booted and been told nothing. Each leaves it for one sandbox, and never comes back.
// It is empty except during [Pool.Keep], and safe for concurrent use.
type Pool struct {
	// booting lets one boot at a time, so that sessions keep the other CPUs.
	booting sync.Mutex

	mu      sync.Mutex
	waiting []*warmGuest
}

// Keep holds settings.Warm guests booted for sandboxes with these limits, and tells failed of each that it loses.
// It returns after ctx has ended, when those that nobody took are gone.
func (p *Pool) Keep(ctx context.Context, settings boot.Settings, state string, l policy.Limits, failed func(error)) {
	var places sync.WaitGroup
	for range settings.Warm {
		places.Go(func() {
			for pause := firstPause; ctx.Err() == nil; {
				err := p.offer(ctx, settings, state, l)
				if err == nil || ctx.Err() != nil {
					pause = firstPause
					continue
				}
				failed(err)
				select {
				case <-time.After(pause):
				case <-ctx.Done():
				}
				pause = min(2*pause, longestPause)
			}
		})
	}
	places.Wait()
}

// offer boots a guest, and returns nil once a sandbox has it.
func (p *Pool) offer(ctx context.Context, settings boot.Settings, state string, l policy.Limits) error {
	p.booting.Lock()
	g, err := bootWarm(ctx, settings, state, l)
	p.booting.Unlock()
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.waiting = append(p.waiting, g)
	p.mu.Unlock()
	select {
	case <-g.taken:
	case <-g.machine.pid1.Done():
		err = fmt.Errorf("a guest ended while it waited: %w", g.machine.pid1.Err())
	case <-ctx.Done():
		err = ctx.Err()
	}
	if p.remove(func(other *warmGuest) bool { return other == g }) == nil {
		return nil
	}
	g.close()
	return err
}

// remove makes the oldest guest that matches the caller's, if there is one.
func (p *Pool) remove(matches func(*warmGuest) bool) *warmGuest {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(p.waiting, matches)
	if at < 0 {
		return nil
	}
	g := p.waiting[at]
	p.waiting = slices.Delete(p.waiting, at, at+1)
	close(g.taken)
	return g
}

// take returns a guest that still answers, for the caller to close, or nil. A nil Pool has none.
func (p *Pool) take(ctx context.Context, want model) *warmGuest {
	if p == nil || ctx.Err() != nil {
		return nil
	}
	g := p.remove(func(g *warmGuest) bool { return g.model == want && g.machine.pid1.Err() == nil })
	if g == nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { g.machine.pid1.End(ctx.Err()) })()
	if g.machine.stepWithin(answerTimeout, &wire.Message{Op: wire.OpHello}) != nil {
		g.close()
		return nil
	}
	return g
}

// Waiting counts the guests that a sandbox could take now.
func (p *Pool) Waiting() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiting)
}
