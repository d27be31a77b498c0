//go:build amd64 || arm64

package supervise

import (
	"context"

	"github.com/mitten/mitten/internal/trace"
)

// Settle does for one call to a lasting process what its end does for a
// command: it checks the guards, notes the connections on ctx's call, and
// returns the denials. It then forgets them, so that a repeat is reported again.
func (p *Process) Settle(ctx context.Context) (denials []Denial) {
	b := p.box
	var reached []string
	b.mu.Lock()
	if b.running[p.request.id] == p {
		_ = b.guardLocked(true) // a failure ends the sandbox, which the next call finds
		denials, reached = p.denials, p.reached
		denials = append(denials, b.unreported...)
		p.denials, p.reached, b.unreported = nil, nil, nil
	}
	b.mu.Unlock()
	call := trace.From(ctx)
	for _, target := range reached {
		call.Connection(target, true)
	}
	for _, denial := range denials {
		if denial.Kind == "network" {
			call.Connection(denial.Target, false)
		}
	}
	return denials
}
