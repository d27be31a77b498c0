package grant

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/yamlfile"
)

// Isolation is the isolation key of a tool or server. Empty means the session's kind.
type Isolation string

// UnmarshalYAML checks the value. Landlock is a choice for a host, never for one tool.
func (i *Isolation) UnmarshalYAML(node *yaml.Node) error {
	if node.Value != box.GVisor && node.Value != box.Namespaces {
		return yamlfile.At(node, fmt.Errorf("isolation is %q; write gvisor or namespaces, or leave it out for the config's kind", node.Value))
	}
	*i = Isolation(node.Value)
	return nil
}
