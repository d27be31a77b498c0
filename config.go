package mitten

import (
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/permit/guardrail"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/session/grant"
)

// Config has a field for each key of a config file. Start from [DefaultConfig] or [LoadConfig].
type Config = config.Config

// DefaultConfig returns what holds without a file.
func DefaultConfig() *Config { return config.Default() }

// LoadConfig reads a config file, which must exist.
func LoadConfig(path string) (*Config, error) {
	c, err := config.Load(path)
	return c, hint.SpellOut(err)
}

// The parts of a [Config]. Their fields are the keys in docs/configuration.md.
type (
	Acceptance      = config.Acceptance
	ApprovalsConfig = config.Approvals
	AuditConfig     = config.Audit
	ClusterConfig   = config.Cluster
	HistoryConfig   = config.History
	Duration        = config.Duration
	Folder          = config.Folder
	GuardrailConfig = guardrail.Config
	GVisorConfig    = config.GVisor
	MCPServer       = config.MCPServer
	MicroVMConfig   = config.MicroVM
	OAuthConfig     = config.OAuth
	OIDCConfig      = config.OIDC
	People          = config.People
	PolicyConfig    = config.Block
	PythonTool      = config.PythonTool
	PythonTools     = config.PythonTools
	Quotas          = config.Quotas
	ReviewConfig    = config.Review
	Rule            = rules.Rule
	Secret          = config.Secret
	ServeConfig     = config.Serve
	SessionConfig   = config.Session
	ShellConfig     = config.Shell
	Size            = config.Size
	TLSConfig       = config.TLS
	ToolIsolation   = grant.Isolation
	ToolPolicy      = grant.Own
	ToolWorkspace   = grant.Workspace
	WebConfig       = config.Web
)

// ParseToolPolicy reads the policy key of a tool or server, as YAML or JSON. It is
// text because what it leaves out, such as a limit, comes from each session's policy.
func ParseToolPolicy(text string) (ToolPolicy, error) { return grant.ParseOwn(text) }

// Guardrail is a check of the embedding program's own, which sees every call
// that the rules do not deny. An error or a hang in it denies the call.
type Guardrail = guardrail.Guardrail

// The request that a [Guardrail] gets, and the parts of its reply.
type (
	GuardrailRequest  = guardrail.Request
	GuardrailDecision = guardrail.Decision
	GuardrailReason   = guardrail.Reason
)
