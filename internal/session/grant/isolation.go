package grant

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/yamlfile"
)

// Isolation is the isolation key of a tool or server. Empty means the session's kind.
type Isolation string

// UnmarshalYAML checks the value. A kind weaker than the default is a choice for a host, never for one tool.
func (i *Isolation) UnmarshalYAML(node *yaml.Node) error {
	if kind := box.KindOf(node.Value); kind.Name != node.Value || kind.WeakerThan("") {
		return yamlfile.At(node, fmt.Errorf("isolation is %q; write microvm, gvisor or namespaces, or leave it out for the config's kind", node.Value))
	}
	*i = Isolation(node.Value)
	return nil
}
