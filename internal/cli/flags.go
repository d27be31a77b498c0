package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
)

// flags are the options of every command that may start a sandbox.
type flags struct {
	workspace, config, state   string
	image                      string
	timeout, memory, isolation string
	policies, net, env         []string
	read, write, hide          []string
	unattended                 bool
}

func addFlags(cmd *cobra.Command) *flags {
	f, set := new(flags), cmd.Flags()
	set.SortFlags = false
	set.Var(text{&f.workspace}, "workspace", "the `DIR` to work in (default: the current folder)")
	set.Var(text{&f.config}, "config", "the config `FILE` (default: $MITTEN_CONFIG, or ~/.config/mitten/config.yaml)")
	set.Var(text{&f.state}, "state", "the `DIR` that keeps home folders, approvals and the audit trail (default: ~/.local/state/mitten)")
	set.Var(text{&f.image}, "image", "use the image `REF` in place of the host's system: a registry reference, oci:FOLDER or docker-archive:FILE")
	set.StringArrayVar(&f.policies, "policy", nil, "add the policy in `FILE`: a policy block, or wardstone's JSON")
	set.StringArrayVar(&f.read, "read", nil, "allow reading `PATH`")
	set.StringArrayVar(&f.write, "write", nil, "allow reading and writing `PATH`")
	set.StringArrayVar(&f.hide, "hide", nil, "make `PATH` unreadable, even inside the workspace")
	set.StringSliceVar(&f.net, "net", nil, "allow connections to `HOST[:PORT]`; or full, localhost or none")
	set.StringArrayVar(&f.env, "env", nil, "pass the variable `NAME` in")
	set.Var(text{&f.timeout}, "timeout", "limit each command to `TIME`, such as 30s")
	set.Var(text{&f.memory}, "memory", "limit the sandbox's memory to `SIZE`, such as 512MiB")
	set.Var(text{&f.isolation}, "isolation", "the `KIND` of sandbox: namespaces, gvisor, microvm or landlock")
	set.BoolVar(&f.unattended, "unattended", false, "never wait for a person: run what can be undone, and refuse what else needs approval")

	folders := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	words := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	for name, complete := range map[string]cobra.CompletionFunc{
		"workspace": folders, "state": folders, "image": words(), "env": words(), "timeout": words(), "memory": words(),
		"net": words("full", "localhost", "none"), "isolation": words(box.KindNames()...),
	} {
		// This fails only for a flag that does not exist.
		_ = cmd.RegisterFlagCompletionFunc(name, complete)
	}
	return f
}

// text is a flag that cannot be empty, so that --config "$UNSET" is an error
// and not the default config.
type text struct{ value *string }

func (t text) String() string { return *t.value }
func (t text) Type() string   { return "string" }

func (t text) Set(value string) error {
	*t.value = value
	if value == "" {
		return errors.New("it needs a value")
	}
	return nil
}

// addTo lays the flags that grant or limit something over p.
func (f *flags) addTo(p policy.Policy) (policy.Policy, error) {
	for _, kind := range []struct {
		flag  string
		paths []string
		add   func(policy.Policy, ...string) policy.Policy
	}{
		{"--read", f.read, policy.Policy.AllowRead},
		{"--write", f.write, policy.Policy.AllowWrite},
		{"--hide", f.hide, policy.Policy.Hide},
	} {
		for _, path := range kind.paths {
			abs, err := absolute(path)
			if err != nil {
				return p, fmt.Errorf("%s: %w", kind.flag, err)
			}
			p = kind.add(p, abs)
		}
	}
	for _, entry := range f.net {
		var err error
		if p, err = addNetwork(p, entry); err != nil {
			return p, fmt.Errorf("--net: %w", err)
		}
	}
	if f.timeout != "" {
		d, err := time.ParseDuration(f.timeout)
		if err != nil || d < 0 {
			return p, hint.With(fmt.Errorf("--timeout: %q is not a length of time", f.timeout), "write a number and a unit, such as 30s or 5m, or 0 for no limit")
		}
		p = p.WithTimeout(d)
	}
	if f.memory != "" {
		var err error
		if p.Limits.Memory, err = policy.ParseSize(f.memory); err != nil {
			return p, fmt.Errorf("--memory: %w", err)
		}
	}
	p = p.PassEnv(f.env...)
	return p, p.Validate()
}

func addNetwork(p policy.Policy, entry string) (policy.Policy, error) {
	switch strings.ToLower(entry) {
	case "none":
		return p.DenyNetwork(), nil
	case "localhost":
		return p.AllowLocalhost(), nil
	case "full":
		return p.AllowFullNetwork(), nil
	}
	d, err := policy.ParseDestination(entry)
	p.Network.Allow = append(p.Network.Allow, d)
	return p, err
}

// absolute reads a path as a shell would. MCP clients start Mitten without
// one, so nobody else expands a ~ in their arguments.
func absolute(path string) (string, error) {
	if path == "" {
		return "", errors.New(`the path is empty; write "." for the current folder`)
	}
	path, err := yamlfile.ExpandHome(path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
