// Package config reads Mitten's config file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/permit/guardrail"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
)

// Config is the config file. A field with a yaml tag is a key, and needs
// nothing more to be read, expanded and checked for unknown keys. Start from
// [Default] or [Load]: the zero Config's policy allows nothing.
type Config struct {
	// Path is the file's absolute path, or "" when there is none.
	Path string
	// PolicyFiles are the absolute paths given to [Config.AddPolicyFile].
	PolicyFiles []string
	// TimeoutGiven says that a file, and not the default, set Policy.Timeout.
	TimeoutGiven bool
	// MaxTimeoutGiven says the same of Policy.MaxTimeout.
	MaxTimeoutGiven bool

	// Policy is the default policy with the file's policy block laid over it.
	// It has no workspace yet: see [Config.PolicyFor].
	Policy Block `yaml:"policy"`
	// Workspace is what the policy grants on the workspace: write or read.
	Workspace string `yaml:"workspace"`
	// Isolation is the kind of sandbox.
	Isolation string `yaml:"isolation"`
	// GVisor is the runtime of every sandbox of that kind.
	GVisor GVisor `yaml:"gvisor"`
	// MicroVM names the parts of every sandbox of that kind.
	MicroVM MicroVM `yaml:"microvm"`
	// Image is the root file system of sessions: a registry reference, oci:FOLDER or docker-archive:FILE. Empty means the host's system.
	Image string `yaml:"image"`
	// EnabledTools holds names and globs. Nil enables every tool, and an empty
	// list enables none.
	EnabledTools []string `yaml:"enabled_tools"`
	Shell        Shell    `yaml:"shell"`
	Session      Session  `yaml:"session"`
	// Secrets are keyed by the variable that holds the placeholder.
	Secrets map[string]Secret `yaml:"secrets"`
	Web     Web               `yaml:"web"`
	// Tools are Python functions and LangChain tools.
	Tools PythonTools `yaml:"tools"`

	// ToolsDir is as written: see [Config.ToolsFolder].
	ToolsDir string `yaml:"tools_dir"`
	// RuntimeTools allows tools:create. Nil means on.
	RuntimeTools *bool `yaml:"runtime_tools"`

	// Unattended says that no call waits for a person.
	Unattended bool `yaml:"unattended"`

	Rules     []rules.Rule     `yaml:"rules"`
	Guardrail guardrail.Config `yaml:"guardrail"`
	Approvals Approvals        `yaml:"approvals"`
	Audit     Audit            `yaml:"audit"`
	History   History          `yaml:"history"`
	Review    Review           `yaml:"review"`

	MCPServers map[string]MCPServer `yaml:"mcp_servers"`

	Serve Serve `yaml:"serve"`
	// Cluster is nil on one machine.
	Cluster *Cluster `yaml:"cluster"`
}

// GVisor is the runtime for that kind of isolation.
type GVisor struct {
	// Path is runsc's. Empty means the first of its usual places that exists.
	Path string `yaml:"path"`
	// Flags go before runsc's command, such as --platform=ptrace.
	Flags []string `yaml:"flags"`
}

// MicroVM names the parts for that kind of isolation. An empty path means the distribution's usual place.
type MicroVM struct {
	// Kernel is a vmlinuz. Empty means the newest that is installed.
	Kernel    string `yaml:"kernel"`
	QEMU      string `yaml:"qemu"`
	Virtiofsd string `yaml:"virtiofsd"`
	// Accel is kvm or tcg. Empty means kvm.
	Accel string `yaml:"accel"`
	// Warm is how many guests a server keeps booted.
	Warm int `yaml:"warm"`
}

// Shell says which commands system:shell runs without approval.
type Shell struct {
	// Allow adds to the built-in list.
	Allow []string `yaml:"allow"`
	// Unlisted is what happens to any other command: auto, ask, allow or deny.
	Unlisted string `yaml:"unlisted"`
}

// Session bounds one session. Zero means the default for a count, and no bound for a time.
type Session struct {
	MaxProcesses int           `yaml:"max_processes"`
	MaxPorts     int           `yaml:"max_ports"`
	IdleTimeout  time.Duration `yaml:"idle_timeout"`
	MaxAge       time.Duration `yaml:"max_age"`
}

func notNegative(value int) error {
	if value < 0 {
		return errors.New("it cannot be negative")
	}
	return nil
}

// Default returns the config that holds when there is no file.
func Default() *Config {
	p := policy.ForTools("/")
	p.Workspace, p.WritePaths = "", nil
	return &Config{
		Policy: Block{p}, Workspace: "write", Isolation: box.Kinds[0].Name,
		Shell: Shell{Unlisted: "auto"}, Approvals: Approvals{Expiry: 15 * time.Minute},
	}
}

// Load reads the config file at path, which must exist.
func Load(path string) (*Config, error) {
	c := Default()
	var err error
	c.Path, err = read(path, func(root *yaml.Node) error {
		if err := cmp.Or(checkClusterShape(root), expandDurations(root)); err != nil {
			return err
		}
		if err := yamlfile.Decode(root, c); err != nil {
			return err
		}
		c.TimeoutGiven = yamlfile.Find(root, "policy", "timeout") != nil
		c.MaxTimeoutGiven = yamlfile.Find(root, "policy", "max_timeout") != nil
		return c.check(root)
	})
	if err != nil {
		return nil, err
	}
	c.anchor()
	return c, nil
}

// anchor starts relative paths at the config file.
func (c *Config) anchor() {
	if c.Guardrail.Command != nil {
		c.Guardrail.Dir = filepath.Dir(c.Path)
	}
	for name, server := range c.MCPServers {
		server.Source = c.Path
		c.MCPServers[name] = server
	}
	c.Image = grant.ImageFrom(filepath.Dir(c.Path), c.Image)
	for i, glob := range c.Serve.Images {
		c.Serve.Images[i] = grant.ImageFrom(globEscaper.Replace(filepath.Dir(c.Path)), glob)
	}
	c.Serve.TLS.Cert, c.Serve.TLS.Key = c.absolute(c.Serve.TLS.Cert), c.absolute(c.Serve.TLS.Key)
	for i, folder := range c.Serve.Folders {
		c.Serve.Folders[i].Path = c.absolute(folder.Path)
	}
}

// absolute starts a relative path at the config file, or without one at the current folder. It keeps "" as "".
func (c *Config) absolute(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	path = filepath.Join(filepath.Dir(c.Path), path)
	abs, _ := filepath.Abs(path)
	return cmp.Or(abs, path)
}

// AddPolicyFile lays a file that holds a policy block alone, or wardstone's
// JSON, over c's policy.
func (c *Config) AddPolicyFile(path string) error {
	abs, err := read(path, func(root *yaml.Node) error {
		// People copy the block from a config with its heading.
		if block := yamlfile.Find(root, "policy"); block != nil && len(root.Content) == 2 {
			root = block
		}
		if err := yamlfile.Decode(root, &c.Policy); err != nil {
			return err
		}
		c.TimeoutGiven = c.TimeoutGiven || yamlfile.Find(root, "timeout") != nil
		c.MaxTimeoutGiven = c.MaxTimeoutGiven || yamlfile.Find(root, "max_timeout") != nil
		return nil
	})
	if err == nil {
		c.PolicyFiles = append(c.PolicyFiles, abs)
	}
	return err
}

// PolicyFor returns the policy for work in a workspace.
func (c *Config) PolicyFor(workspace string) policy.Policy {
	p := c.Policy.Clone()
	base := policy.ForTools(workspace)
	p.Workspace = base.Workspace
	if c.Workspace == "read" {
		p.ReadPaths = union(base.WritePaths, p.ReadPaths)
	} else {
		p.WritePaths = union(base.WritePaths, p.WritePaths)
	}
	return p
}

// read hands a file's expanded tree to use, and returns the file's absolute path.
func read(path string, use func(root *yaml.Node) error) (string, error) {
	root, err := yamlfile.Read(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", fmt.Errorf("cannot read %s: %w", path, pathErr.Err)
	}
	if err == nil {
		err = yamlfile.Expand(root)
	}
	if err == nil {
		err = use(root)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return filepath.Abs(path)
}
