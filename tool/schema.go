package tool

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// schema is a tool's parameters, ready to check arguments against.
type schema struct {
	written json.RawMessage
	// compiled does its work at the first call.
	compiled func() (*compiled, error)
}

// readSchema also returns the schema with its type spelled out, as MCP and the vendors want it.
func readSchema(written json.RawMessage) (s *schema, typed json.RawMessage, err error) {
	const start = `{"type":"object"`
	typed = bytes.Clone(written)
	// Every start reads the built-in tools' schemas, which need no parsing for that.
	if !bytes.HasPrefix(written, []byte(start)) || !json.Valid(written) {
		root, _, err := parse(written)
		if err != nil {
			return nil, nil, err
		}
		top, ok := root.(map[string]any)
		switch kind, given := top["type"]; {
		case !ok || given && kind != "object":
			return nil, nil, errors.New(`the schema must describe an object: start it with {"type": "object"`)
		case len(top) == 0:
			typed = json.RawMessage(start + "}")
		case !given:
			typed = append(json.RawMessage(start+","), bytes.TrimSpace(written)[1:]...)
		}
	}
	s = &schema{written: bytes.Clone(written)}
	s.compiled = sync.OnceValues(func() (*compiled, error) {
		document, _, err := parse(s.written)
		if err != nil {
			return nil, err
		}
		return compile(document.(map[string]any))
	})
	return s, typed, nil
}

// Validate checks arguments against the tool's schema, and returns the bytes
// to give to Inspect and Run: a private copy, or {} for none. Its errors are
// of type [*Error].
func (e Entry) Validate(args json.RawMessage) (json.RawMessage, error) {
	if len(args) > MaxArguments {
		return nil, Errorf(InvalidArguments, "the arguments take %d bytes, and the most is %d MiB", len(args), MaxArguments>>20).
			WithHint("send the data in several calls")
	}
	args = bytes.Trim(args, " \t\r\n")
	if len(args) == 0 || string(args) == "null" {
		args = json.RawMessage("{}")
	}
	value, size, err := parse(args)
	if err != nil {
		return nil, Errorf(InvalidArguments, "cannot read the arguments: %v", err).WithHint("%s", e.schema.usage())
	}
	if _, ok := value.(map[string]any); !ok {
		return nil, Errorf(InvalidArguments, "the arguments must be a JSON object, not %s", describe(value)).WithHint("%s", e.schema.usage())
	}
	s, err := e.schema.compiled()
	if err != nil {
		return nil, Errorf(Internal, "the schema of %s is unsound: %v", e.Name, err)
	}
	c := newChecker(size)
	found, err := c.guard(func() []fault {
		return append(s.miscased(value, []*node{s.root}), c.apply(s.root, value, nil, maxWorded)...)
	})
	if err != nil {
		return nil, err
	} else if len(found) > 0 {
		return nil, Errorf(InvalidArguments, "%s", word(found, "parameter", "")).WithHint("%s", e.schema.usage())
	}
	return bytes.Clone(args), nil
}

// usage lists the parameters, those that are required first.
func (s *schema) usage() string {
	document, _, _ := parse(s.written) // compiling reports a fault
	root, _ := document.(map[string]any)
	properties, _ := root["properties"].(map[string]any)
	if len(properties) == 0 {
		if root["additionalProperties"] == false && root["patternProperties"] == nil {
			return "this tool takes no parameters: send {}"
		}
		return "send a JSON object that fits the tool's schema"
	}
	required := words(root["required"])
	var first, rest []string
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		property, _ := properties[name].(map[string]any)
		kind := strings.Join(words(property["type"]), " or ")
		if kind == "" {
			kind = "see the schema"
		}
		if slices.Contains(required, name) {
			first = append(first, fmt.Sprintf("%s (%s, required)", name, kind))
		} else {
			rest = append(rest, fmt.Sprintf("%s (%s)", name, kind))
		}
	}
	return "the parameters are " + strings.Join(append(first, rest...), ", ")
}

// words reads a keyword that holds a string or a list of them.
func words(value any) []string {
	if word, ok := value.(string); ok {
		return []string{word}
	}
	var all []string
	list, _ := value.([]any)
	for _, item := range list {
		if word, ok := item.(string); ok {
			all = append(all, word)
		}
	}
	return all
}
