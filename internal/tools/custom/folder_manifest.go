package custom

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

const (
	manifestFile = "tool.yaml"
	// formatVersion is the newest format of that file.
	formatVersion = 1
)

var toolName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}(:[A-Za-z0-9_-]{1,64})?$`)
})

// manifest is a tool.yaml.
type manifest struct {
	Version     int             `yaml:"version"`
	Name        string          `yaml:"name"`
	Description string          `yaml:"description"`
	Parameters  schema          `yaml:"parameters"`
	Run         []string        `yaml:"run"`
	Workspace   grant.Workspace `yaml:"workspace"`
	Policy      grant.Own       `yaml:"policy"`
	Isolation   grant.Isolation `yaml:"isolation"`
	Image       string          `yaml:"image"`
	Secrets     []string        `yaml:"secrets"`
	// Group is DeerFlow's, and means nothing here.
	Group yaml.Node `yaml:"group"`
}

// decode fills m from a file's content. In a person's file, which is trusted, it fills in ~ and ${VAR} in the
// policy and the image. The other keys are left as written: a description goes to a model,
// and a command may hold a shell's own variables.
func (m *manifest) decode(data []byte, trusted bool) error {
	root, err := yamlfile.Parse(data)
	if err != nil {
		return err
	}
	// First, because a newer format's unknown keys would be reported in its place.
	if node := yamlfile.Find(root, "version"); node != nil {
		if n, err := strconv.Atoi(node.Value); err != nil || n < 1 {
			return yamlfile.At(node, fmt.Errorf("version is the format of this file, not of the tool: write version: %d", formatVersion))
		} else if n > formatVersion {
			return yamlfile.At(node, fmt.Errorf("version %d is newer than this Mitten reads (%d): upgrade Mitten", n, formatVersion))
		}
	}
	for _, key := range []string{"policy", "image"} {
		if node := yamlfile.Find(root, key); node != nil && trusted {
			if err := yamlfile.Expand(node); err != nil {
				return err
			}
		}
	}
	switch err := yamlfile.Decode(root, m); {
	case err != nil:
		return err
	case len(m.Run) == 0 || m.Run[0] == "":
		return errors.New("run is missing: give the program and its arguments, as in run: [python3, main.py]")
	case strings.TrimSpace(m.Description) == "":
		return errors.New("description is missing: say what the tool does, since a model chooses by it")
	case m.Image != "" && !trusted:
		return errors.New("a tool that a model wrote cannot name an image: it runs on its session's")
	}
	return yamlfile.At(yamlfile.Find(root, "image"), grant.CheckImage(m.Image))
}

// schema is a JSON Schema that was written as YAML.
type schema json.RawMessage

func (s *schema) UnmarshalYAML(node *yaml.Node) error {
	if yamlfile.IsNull(node) {
		return errors.New("give a JSON Schema, or leave parameters out for a tool that takes none")
	}
	text, err := toJSON(node)
	if err != nil {
		return err
	}
	// Validators ignore keys that they do not know, so this slip would check nothing and tell a model nothing.
	for key, value := range yamlfile.Pairs(node) {
		if yamlfile.Find(node, "type") == nil && yamlfile.Find(node, "properties") == nil && yamlfile.Find(value, "type") != nil {
			return fmt.Errorf("%s looks like a parameter: write {type: object, properties: {%[1]s: …}}", key.Value)
		}
	}
	*s = text
	var trial tool.Registry
	if err := trial.Register(tool.Tool{Name: "trial", Unavailable: "a trial", Parameters: text}); err != nil {
		return errors.New(strings.TrimPrefix(errors.Unwrap(err).Error(), "parameters: "))
	}
	return nil
}

// toJSON keeps the order of keys and the digits of numbers, which decoding into Go values would lose.
func toJSON(node *yaml.Node) ([]byte, error) {
	var items [][]byte
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			continue
		}
		item, err := toJSON(child)
		if err != nil {
			return nil, err
		}
		if node.Kind == yaml.MappingNode {
			key, _ := json.Marshal(node.Content[i-1].Value)
			item = fmt.Appendf(nil, "%s:%s", key, item)
		}
		items = append(items, item)
	}
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		return fmt.Appendf(nil, "{%s}", bytes.Join(items, []byte(","))), nil
	case node.Kind == yaml.SequenceNode:
		return fmt.Appendf(nil, "[%s]", bytes.Join(items, []byte(","))), nil
	case tag == "!!null":
		return []byte("null"), nil
	case tag == "!!bool":
		return []byte(strings.ToLower(node.Value)), nil
	case tag != "!!int" && tag != "!!float":
		return json.Marshal(node.Value)
	case json.Valid([]byte(node.Value)):
		return []byte(node.Value), nil
	}
	return nil, yamlfile.At(node, fmt.Errorf("%s is ambiguous: write a plain number such as 10 or 0.5, or put it in quotes", node.Value))
}
