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

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// schemaURL is what a schema's relative references start from. Nothing is there.
const schemaURL = "https://mitten.invalid/"

// schema is a tool's parameters, ready to check arguments against.
type schema struct {
	written json.RawMessage
	// idle holds checkers. Each counts the work of one call, so calls do not share one.
	idle sync.Pool
}

// readSchema also returns the schema with its type spelled out, as MCP and the vendors want it.
func readSchema(written json.RawMessage) (s *schema, typed json.RawMessage, err error) {
	const start = `{"type":"object"`
	s, typed = &schema{written: bytes.Clone(written)}, bytes.Clone(written)
	// Every start reads the built-in tools' schemas, and this spares it parsing them.
	if bytes.HasPrefix(written, []byte(start)) && json.Valid(written) {
		return s, typed, nil
	}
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
	return s, typed, nil
}

// checker returns one that is idle, or compiles another.
func (s *schema) checker() (*checker, error) {
	if c, ok := s.idle.Get().(*checker); ok {
		return c, nil
	}
	document, _, err := parse(s.written) // a copy, for the dialect to change
	if err != nil {
		return nil, err
	}
	var d dialect
	if err := d.settle(document.(map[string]any), ""); err != nil {
		return nil, err
	}
	c := &checker{nodes: map[string]*jsonschema.Schema{}, referred: map[*jsonschema.Schema]bool{}}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(nil) // the default one opens files
	compiler.UseRegexpEngine(c.compilePattern)
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, err
	}
	for _, pointer := range append([]string{""}, d.defined...) {
		node, err := compiler.Compile(schemaURL + "#" + pointer)
		if err != nil {
			return nil, explainSchema(err, document)
		}
		if pointer == "" {
			c.root = node
		}
		c.adopt(node)
	}
	followed := map[*jsonschema.Schema]bool{}
	for _, node := range c.nodes {
		if err := refuseLoops(node, followed); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// explainSchema rewords the library's complaint about a schema.
func explainSchema(err error, document any) error {
	relative := func(text string) string { return clip(strings.ReplaceAll(text, schemaURL, "")) }
	switch e := err.(type) { //nolint:errorlint // the library does not wrap these
	case *jsonschema.LoadURLError:
		return fmt.Errorf("$ref %q does not point into this schema, and nothing is loaded from elsewhere: put it under #/$defs", relative(e.URL))
	case *jsonschema.JSONPointerNotFoundError:
		return fmt.Errorf("$ref %q does not point at anything in this schema: below an $id, # means the subschema with that $id", relative(e.URL))
	case *jsonschema.SchemaValidationError:
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](e.Err); ok && e.URL == schemaURL+"#" {
			return errors.New(strings.Join(faults{noun: "the keyword", value: document}.of(invalid), "; "))
		}
	}
	return errors.New(relative(err.Error()))
}

// refuseLoops finds references that lead back to themselves and consume no
// input, which no value can satisfy. done is false for the nodes being followed.
func refuseLoops(node *jsonschema.Schema, done map[*jsonschema.Schema]bool) error {
	if finished, seen := done[node]; finished {
		return nil
	} else if seen {
		return fmt.Errorf("$ref %q leads back to itself", clip(strings.TrimPrefix(node.Location, schemaURL)))
	}
	done[node] = false
	for _, branch := range branches(node) {
		if err := refuseLoops(branch, done); err != nil {
			return err
		}
	}
	done[node] = true
	return nil
}

// branches lists the subschemas that apply to the same value as n, whatever the dynamic scope.
func branches(n *jsonschema.Schema) []*jsonschema.Schema {
	all := slices.Concat(n.AllOf, n.AnyOf, n.OneOf, subschemas(n.Ref, n.Not, n.If, n.Then, n.Else))
	all = slices.AppendSeq(all, maps.Values(n.DependentSchemas))
	return append(all, subschemas(slices.Collect(maps.Values(n.Dependencies))...)...)
}

// subschemas collects the schemas in fields that hold one, a list, or something else.
func subschemas(fields ...any) (all []*jsonschema.Schema) {
	for _, field := range fields {
		if one, _ := field.(*jsonschema.Schema); one != nil {
			all = append(all, one)
		}
		list, _ := field.([]*jsonschema.Schema)
		all = append(all, list...)
	}
	return all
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
	c, err := e.schema.checker()
	if err != nil {
		return nil, Errorf(Internal, "the schema of %s is unsound: %v", e.Name, err)
	}
	defer e.schema.idle.Put(c)
	found, err := c.check(value, size)
	if err != nil {
		return nil, err
	} else if len(found) > 0 {
		return nil, Errorf(InvalidArguments, "%s", strings.Join(found, "; ")).WithHint("%s", e.schema.usage())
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
