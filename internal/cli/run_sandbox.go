package cli

import (
	"cmp"
	"context"
	"os"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// runPlan is a config in the terms of package sandbox.
type runPlan struct {
	policy   policy.Policy
	options  []sandbox.Option
	redactor *redact.Redactor
	// told holds the sandbox's notices that need no telling.
	told map[string]bool
}

// fetchSecrets readies the policy, and learns the values to redact.
func (s *setup) fetchSecrets(ctx context.Context) (g session.Guarded, fetched []gateway.Secret, err error) {
	sb, err := s.sandbox()
	if err == nil {
		g, err = sb.Guard(s.policy(), os.Getenv(secrets.SearchKey))
	}
	if err != nil {
		return g, nil, err
	}
	// A secret's command is off the terminal, so Ctrl-C reaches it only through us.
	ctx, stop := untilStopped(ctx)
	defer stop()
	fetched, err = g.Secrets.Resolve(ctx)
	return g, fetched, cmp.Or(err, ctx.Err())
}

// planRun warns of the secrets that will not work.
func (s *setup) planRun(ctx context.Context) (runPlan, error) {
	g, fetched, err := s.fetchSecrets(ctx)
	for _, warning := range g.Warnings {
		report(warning.Message, warning.Hint)
	}
	if err != nil {
		return runPlan{}, err
	}
	compiled, err := rules.Compile(s.config.Rules)
	if err != nil {
		return runPlan{}, err
	}
	o := g.Options
	r := runPlan{policy: g.Policy, redactor: g.Secrets.Redactor(), told: map[string]bool{}, options: []sandbox.Option{
		sandbox.WithMicroVM(sandbox.MicroVM{Kernel: o.MicroVM.Kernel, QEMU: o.MicroVM.QEMU, Virtiofsd: o.MicroVM.Virtiofsd, Accel: o.MicroVM.Accel}),
		sandbox.WithGVisor(o.GVisor.Path, o.GVisor.Flags...), sandbox.WithIsolation(o.Isolation), // the last one chooses the kind
		sandbox.WithState(o.State), sandbox.WithConfigFile(o.Config), sandbox.WithProtected(o.Protected...),
	}}
	if s.config.Image != "" {
		ctx, stop := untilStopped(ctx)
		defer stop()
		base, err := image.Store{State: o.State}.Get(ctx, s.config.Image, pullProgress())
		if err != nil {
			return r, err
		}
		r.options = append(r.options, sandbox.WithImage(base))
	}
	if o.History != nil {
		r.options = append(r.options, sandbox.WithHistory(o.History.MaxSize, o.History.MaxAge))
	}
	// Nobody is asked here, so a rule that asks refuses too.
	for _, glob := range append(compiled.Writes("run", hostfs.AccountName(), s.workspace), o.Refused...) {
		r.options = append(r.options, sandbox.WithRefusedWrites(glob.Pattern, glob.Refusal.Why, glob.Except...))
	}
	for _, secret := range fetched {
		var hosts []string
		for _, host := range secret.Hosts {
			hosts = append(hosts, host.String())
		}
		r.options = append(r.options, sandbox.WithSecret(secret.Name, secret.Value, hosts...))
	}
	// The sandbox would warn again, and does not know which secrets are for tools alone.
	_, repeated := g.Secrets.Confine(g.Policy)
	for _, warning := range repeated {
		r.told[warning.String()] = true
	}
	if !s.config.TimeoutGiven {
		r.policy.Timeout = 0
	}
	return r, nil
}

// redactStreams redacts c's piped output. Call flush once c has ended.
func redactStreams(c *sandbox.Cmd, redactor *redact.Redactor) (flush func()) {
	if redactor == nil {
		return func() {}
	}
	stdout, stderr := redactor.Writer(os.Stdout), redactor.Writer(os.Stderr)
	// After 2>&1, one writer keeps the two in order.
	out, _ := os.Stdout.Stat() // a stream that cannot be examined is the same as no other
	if other, _ := os.Stderr.Stat(); os.SameFile(out, other) {
		stderr = stdout
	}
	c.Stdout, c.Stderr = stdout, stderr
	// These fail only when the reader has gone, and then nobody misses the rest.
	return func() { _, _ = stdout.Close(), stderr.Close() }
}
