package mitten

import (
	"errors"
	"log/slog"
	"time"

	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/policy"
)

// An Option configures a [Runtime].
type Option func(*settings)

type settings struct {
	session.Options
	err error // what is wrong with the options
}

func apply[S any, O ~func(*S)](options []O) (s S) {
	for _, option := range options {
		option(&s)
	}
	return s
}

// WithConfig uses a config, which must not change afterwards. Its file is
// read-only in every sandbox.
func WithConfig(c *Config) Option { return func(s *settings) { s.Config = c } }

// WithState sets the state folder. The default is $XDG_STATE_HOME/mitten.
func WithState(dir string) Option { return func(s *settings) { s.State = dir } }

// WithPolicy replaces the config's policy. If p has no workspace, each session
// fills in its own, where relative paths then start. That grants nothing.
func WithPolicy(p policy.Policy) Option {
	p = p.Clone()
	return func(s *settings) { s.Policy = &p }
}

// WithEnabledTools declares, by names and globs, all the tools that exist,
// including those registered later. With no arguments there are none. If the
// config has enabled_tools too, a tool must be in both lists.
func WithEnabledTools(globs ...string) Option {
	globs = append([]string{}, globs...)
	return func(s *settings) { s.Enabled = globs }
}

// WithProtected keeps paths read-only in every sandbox, whatever the policy
// grants. The config file and the running program always are.
func WithProtected(paths ...string) Option {
	return func(s *settings) { s.Protected = append(s.Protected, paths...) }
}

// WithSecret lets commands use a token that they cannot read. They see a
// placeholder in the variable name, and the value takes its place in the
// headers of requests to hosts, which the policy must allow too. It replaces an
// earlier secret of that name, or the config's.
func WithSecret(name, value string, hosts ...string) Option {
	source, err := secrets.Given(name, value, hosts)
	return func(s *settings) { s.Secrets, s.err = secrets.Add(s.Secrets, source), errors.Join(s.err, err) }
}

// WithGuardrail adds a check that must allow each call, after the config's own.
func WithGuardrail(g Guardrail) Option {
	return func(s *settings) { s.Guardrails = append(s.Guardrails, g) }
}

// WithUnattended is the config's unattended: no call waits for a person, and no
// [Approver] is asked. What is confined and can be undone runs, and any other
// call that needs approval fails with approval_required and an id.
func WithUnattended() Option { return func(s *settings) { s.Unattended = true } }

// WithLogger sets where warnings for the operator go. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(s *settings) { s.Logger = logger } }

// A SessionOption configures a [Session].
type SessionOption func(*sessionSettings)

type sessionSettings session.Request

// WithSessionPolicy is [WithPolicy] for one session. It can grant more than
// the runtime's policy does, so never take p from an agent.
func WithSessionPolicy(p policy.Policy) SessionOption {
	p = p.Clone()
	return func(s *sessionSettings) { s.Policy = &p }
}

// WithUser names who the session's calls are made by, for rules, approvals and
// the audit trail. The default is this process's account.
func WithUser(name string) SessionOption { return func(s *sessionSettings) { s.User = name } }

// WithApprover sets who is asked when a call needs approval. Without one, such
// a call fails with approval_required and an id.
func WithApprover(a Approver) SessionOption {
	return func(s *sessionSettings) { s.Approver = session.Approver(a) }
}

// WithLifetime closes the session when no call has run for idle, or when it is
// maxAge old. Zero leaves that bound as the config has it.
func WithLifetime(idle, maxAge time.Duration) SessionOption {
	return func(s *sessionSettings) { s.Idle, s.MaxAge = idle, maxAge }
}

// A CallOption configures one call.
type CallOption func(*callSettings)

type callSettings session.CallOptions

// AskWith is [WithApprover] for one call.
func AskWith(a Approver) CallOption {
	return func(c *callSettings) { c.Approver = session.Approver(a) }
}

// WithOutput gives listen what system:shell or repl:run prints, as it comes and with secrets redacted. stream is
// stdout or stderr, and the two may arrive at once. listen must not keep data, and the call waits for it.
func WithOutput(listen func(stream string, data []byte)) CallOption {
	return func(c *callSettings) { c.Listen = listen }
}

// Approved says that a person has approved this call. It still runs confined,
// and what is denied stays denied.
func Approved() CallOption { return func(c *callSettings) { c.Approved = true } }
