package cli

import (
	"cmp"
	"context"
	"os"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/shortage"
	"github.com/mitten/mitten/policy"
)

// withSecrets fetches the secrets for a sandbox that no session owns, and
// returns what to start it with.
func (s *setup) withSecrets(ctx context.Context) (policy.Policy, box.Options, *redact.Redactor, error) {
	short := shortage.Watch() // the code to protect is looked for before a sandbox starts
	p, options := s.policy(), s.options()
	sources, err := s.config.Sources()
	if err != nil || len(sources) == 0 {
		return p, options, nil, cmp.Or(err, short())
	}
	set := secrets.New(sources, p, map[string]string{secrets.SearchKey: os.Getenv(secrets.SearchKey)})
	p, warnings := set.Confine(p, s.config.ToolSecrets()...)
	for _, warning := range warnings {
		report(warning.Message, warning.Hint)
	}
	// A secret's command is off the terminal, so Ctrl-C reaches it only through us.
	ctx, stop := untilStopped(ctx)
	defer stop()
	options.Protected = append(options.Protected, set.Protected()...)
	options.Secrets, err = set.Resolve(ctx)
	return p, options, set.Redactor(), cmp.Or(err, short())
}

// redactStreams redacts c's piped output. Call flush once c has ended.
func redactStreams(c *box.Command, redactor *redact.Redactor) (flush func()) {
	if redactor == nil {
		return func() {}
	}
	stdout, stderr := redactor.Writer(os.Stdout), redactor.Writer(os.Stderr)
	// After 2>&1, one writer keeps the two in order.
	if out, err := os.Stdout.Stat(); err == nil {
		if other, err := os.Stderr.Stat(); err == nil && os.SameFile(out, other) {
			stderr = stdout
		}
	}
	c.Stdout, c.Stderr = stdout, stderr
	// These fail only when the reader has gone, and then nobody misses the rest.
	return func() { _, _ = stdout.Close(), stderr.Close() }
}
