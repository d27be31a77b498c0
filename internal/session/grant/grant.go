// Package grant works out the policy of a tool or MCP server that has a sandbox of its own.
package grant

import (
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
)

// Workspace is the workspace key of a tool or server: none, read or write. Empty means none.
type Workspace string

// UnmarshalYAML checks the value.
func (w *Workspace) UnmarshalYAML(node *yaml.Node) error {
	if !slices.Contains([]string{"none", "read", "write"}, node.Value) {
		return yamlfile.At(node, fmt.Errorf("workspace is %q; write none, read or write", node.Value))
	}
	*w = Workspace(node.Value)
	return nil
}

// Own is the policy key of a tool or server. The zero Own grants nothing.
type Own struct{ node *yaml.Node }

// UnmarshalYAML checks the block, and keeps it until a session's policy is known.
func (o *Own) UnmarshalYAML(node *yaml.Node) error {
	if dir := yamlfile.Find(node, "workspace"); dir != nil {
		return yamlfile.At(dir, errors.New("workspace belongs beside policy, not inside it"))
	}
	o.node = node
	_, err := Policy(policy.Policy{Workspace: "/"}, "", *o)
	return yamlfile.At(node, err)
}

// ParseOwn reads such a block from text.
func ParseOwn(text string) (o Own, err error) {
	node, err := yamlfile.Parse([]byte(text))
	if err == nil {
		err = yamlfile.Decode(node, &o)
	}
	return o, err
}

// Policy returns the policy of a tool in a session. It can read the system and
// its own code, and has a private /tmp and home folder. It inherits the
// session's hidden paths and limits, and none of its grants.
func Policy(session policy.Policy, workspace Workspace, own Own, code ...string) (policy.Policy, error) {
	p := policy.ForTools(session.Workspace)
	env := p.EnvPassthrough
	p.WritePaths, p.EnvPassthrough = nil, nil
	p.Timeout, p.MaxTimeout, p.Limits = session.Timeout, session.MaxTimeout, session.Limits
	if own.node != nil {
		if yamlfile.Find(own.node, "limits", "memory") != nil {
			p.Limits.Tmp = 0 // it follows the memory limit, unless the block gives it too
		}
		if err := p.UnmarshalYAML(own.node); err != nil {
			return p, err
		}
	}
	p = p.WithTimeout(p.Timeout).PassEnv(env...).AllowRead(code...)
	p.HiddenPaths = slices.Concat(session.HiddenPaths, p.HiddenPaths)
	switch workspace {
	case "read":
		p = p.AllowRead(p.Workspace)
	case "write":
		p = p.AllowWrite(p.Workspace)
	}
	return p, p.Validate()
}
