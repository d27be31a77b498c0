//go:build amd64 || arm64

package box

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/policy"
)

// Review says what a kind refuses in a policy, or narrows. It starts nothing.
func Review(p policy.Policy, o Options) []Check {
	kind, err := o.backend()
	if err != nil {
		return []Check{backend.Failed("isolation", err)}
	}
	return kind.Check(p)
}

// Probe builds a real sandbox under p, and reports what this host enforces.
// Nothing less would do: on some hosts the first steps succeed and later ones fail.
func Probe(ctx context.Context, p policy.Policy, o Options) []Check {
	if p.Limits.CPUs == 0 {
		p.Limits.CPUs = 1 // to learn how it would be enforced
	}
	b, err := Start(ctx, p, o)
	if err != nil {
		return []Check{backend.Failed("sandbox", err)}
	}
	defer b.Close()
	run := func(args ...string) (string, error) {
		var stderr strings.Builder
		process, err := b.Spawn(ctx, Command{Args: args, Env: []string{"LC_ALL=C"}, Stderr: &stderr, Timeout: time.Minute})
		if err != nil {
			return "", err
		}
		exit, err := process.Wait()
		if err == nil && exit.Code != 0 {
			err = fmt.Errorf("`%s` exited with %d: %s", args[0], exit.Code, display.Printable(stderr.String(), 200))
		}
		return stderr.String(), err
	}
	command := backend.OK("command", "`true` ran inside")
	if _, err := run("true"); err != nil {
		command = backend.Failed("command", hint.With(err, "check that the policy lets the system's programs be read and started"))
	}
	kind, _ := o.backend() // it has just started one
	return slices.Concat([]Check{command}, b.instance.Report(ctx, run), kind.Probe())
}

// Weaknesses lists all that is weaker or fails on this host, for a kind that keeps fewer promises than the default.
func Weaknesses(ctx context.Context, p policy.Policy, o Options) []Check {
	kind, err := o.backend()
	if err != nil || !KindOf(o.Isolation).WeakerThan("") {
		return nil
	}
	if len(kind.Check(p)) > 0 { // which Review reports
		return kind.Probe()
	}
	return slices.DeleteFunc(Probe(ctx, p, o), func(c Check) bool { return c.Status == "ok" })
}
