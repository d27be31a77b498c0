package yamlfile

import (
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
)

// IsNull reports whether node is null, or a value left blank.
func IsNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

// Pairs yields the keys and values of a mapping, and nothing for any other node.
func Pairs(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; node != nil && node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
			if !yield(node.Content[i], node.Content[i+1]) {
				return
			}
		}
	}
}

// Find returns the value under a path of keys, or nil when there is none.
func Find(node *yaml.Node, keys ...string) *yaml.Node {
	if len(keys) == 0 {
		return node
	}
	for key, value := range Pairs(node) {
		if key.Value == keys[0] {
			return Find(value, keys[1:]...)
		}
	}
	return nil
}

// flatten copies a tree with its aliases and merge keys written out, so that
// no later step meets a shared node, a cycle or a key given twice.
func flatten(root *yaml.Node) (*yaml.Node, error) {
	return new(flattener).copy(root, 0)
}

type flattener struct{ nodes, bytes int }

func (f *flattener) copy(node *yaml.Node, depth int) (*yaml.Node, error) {
	f.nodes++
	f.bytes += len(node.Value)
	switch {
	case depth > maxDepth:
		return nil, errorf(node.Line, "values nest more than %d deep; look for an alias that refers to itself", maxDepth)
	case f.nodes > maxNodes || f.bytes > 8*maxBytes:
		return nil, errorf(node.Line, "the file holds too many values once its aliases are written out; use fewer")
	case node.Kind == yaml.AliasNode:
		return f.copy(node.Alias, depth+1)
	case strings.HasPrefix(node.Tag, "!") && !strings.HasPrefix(node.Tag, "!!"), node.Tag == "!!binary":
		return nil, errorf(node.Line, "the tag %s means nothing here; quote a value that starts with !", node.Tag)
	}
	out := *node
	out.Anchor, out.Content = "", nil
	for _, child := range node.Content {
		child, err := f.copy(child, depth+1)
		if err != nil {
			return nil, err
		}
		out.Content = append(out.Content, child)
	}
	if out.Kind == yaml.MappingNode {
		return &out, merge(&out)
	}
	return &out, nil
}

// merge replaces a mapping's << key with the pairs that it brings in.
func merge(mapping *yaml.Node) error {
	var content, sources []*yaml.Node
	lines := map[string]int{}
	for key, value := range Pairs(mapping) {
		if key.Kind != yaml.ScalarNode {
			return errorf(key.Line, "a key must be a plain word; quote a value that holds brackets or braces")
		}
		if first, twice := lines[key.Value]; twice {
			return errorf(key.Line, "the key %q is already given on line %d; join the two", key.Value, first)
		}
		lines[key.Value] = key.Line
		switch {
		case key.Tag != "!!merge":
			content = append(content, key, value)
		case value.Kind == yaml.SequenceNode:
			sources = value.Content
		default:
			sources = []*yaml.Node{value}
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return errorf(source.Line, "<< takes keys and their values, or a list of such")
		}
		for key, value := range Pairs(source) {
			if _, given := lines[key.Value]; !given {
				lines[key.Value] = key.Line
				content = append(content, key, value)
			}
		}
	}
	mapping.Content = content
	return nil
}
