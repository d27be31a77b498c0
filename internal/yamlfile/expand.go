package yamlfile

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Expand fills in a leading ~, ${VAR} and ${VAR:-default} in every value of a
// tree from [Parse]. $${ stands for a literal ${. It works on the tree and not
// on the text, so a variable's value can never add a key or a list entry.
func Expand(node *yaml.Node) error {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			continue
		}
		// To YAML a lone ~ is null. Where a path is expected, it is the home folder.
		if child.Value == "~" && (node.Kind == yaml.SequenceNode || node.Content[i-1].Value == "path") {
			child.Tag = "!!str"
		}
		if err := Expand(child); err != nil {
			return err
		}
	}
	if node.Kind != yaml.ScalarNode || IsNull(node) {
		return nil
	}
	text, err := expandText(node.Value)
	if text != node.Value {
		node.Tag, node.Value = "!!str", text
	}
	return At(node, err)
}

// ExpandHome replaces a leading ~ with the home folder.
func ExpandHome(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("~ has no meaning while HOME is not set; set it, or write the whole path")
	}
	return home + path[1:], nil
}

func expandText(text string) (string, error) {
	var out strings.Builder
	for first := true; ; first = false {
		before, after, found := strings.Cut(text, "${")
		literal, escaped := before, false
		if found {
			literal, escaped = strings.CutSuffix(before, "$")
		}
		if first && (!found || literal != "~") {
			var err error
			if literal, err = ExpandHome(literal); err != nil {
				return "", err
			}
		}
		out.WriteString(literal)
		switch {
		case !found:
			return out.String(), nil
		case escaped:
			out.WriteString("${")
			text = after
			continue
		}
		reference, rest, closed := strings.Cut(after, "}")
		if !closed {
			return "", errors.New("a ${ is never closed; add the }, or write $${ for the characters themselves")
		}
		value, err := variable(reference)
		if err != nil {
			return "", err
		}
		out.WriteString(value)
		text = rest
	}
}

// variable refuses an empty value as it does a missing one: either would turn
// a grant of ${DIR}/ into a grant of the whole disk.
func variable(reference string) (string, error) {
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	if value := os.Getenv(name); value != "" {
		return value, nil
	}
	if !hasFallback || strings.Contains(fallback, "${") {
		return "", fmt.Errorf("the variable %s is not set, or is empty; set it, or give a plain default as in ${%[1]s:-value}", name)
	}
	return ExpandHome(fallback)
}
