package tool

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// schema is a tool's parameters, ready to check arguments against.
type schema struct {
	// root is the schema as written, with exact numbers.
	root     any
	resolved *jsonschema.Resolved
}

func compile(parameters json.RawMessage) (*schema, error) {
	root, err := parse(parameters)
	if err != nil {
		return nil, err
	}
	top, ok := root.(map[string]any)
	if kind, typed := top["type"]; !ok || typed && kind != "object" {
		return nil, errors.New(`the schema must describe an object: start it with {"type": "object"`)
	}
	var library jsonschema.Schema
	if err := json.Unmarshal(parameters, &library); err != nil {
		return nil, explainKeyword(err)
	}
	// The library knows two dialects, each by exact spelling.
	if strings.Contains(library.Schema, "/draft-0") {
		library.Schema = "http://json-schema.org/draft-07/schema#"
	} else {
		library.Schema = ""
	}
	s := &schema{root: root}
	checked := map[string]bool{}
	err = eachSchema(&library, root, func(node *jsonschema.Schema, written map[string]any) error {
		keepIntegersExact(node, written)
		if node != &library {
			// Every reference starts at the root, so that the check below
			// follows the same path as the library will.
			node.ID = ""
		}
		return s.checkReferences(written, checked)
	})
	if err != nil {
		return nil, err
	}
	s.resolved, err = library.Resolve(nil)
	return s, err
}

// explainKeyword rewords the decoder's complaint, which names Go's types.
func explainKeyword(err error) error {
	// The library reads counts itself, and does not say which one failed.
	if strings.Contains(err.Error(), "into an int") {
		return errors.New("a keyword that counts, such as maxLength or minItems, needs a whole number, without quotes")
	}
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	want := "an object"
	switch wrong.Type.Kind() {
	case reflect.Float64:
		want = "a number, without quotes"
	case reflect.Bool:
		want = "true or false"
	case reflect.String:
		want = "a string"
	case reflect.Slice:
		want = "a list"
	}
	return fmt.Errorf("the keyword %s has a JSON %s where it needs %s", wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], wrong.Value, want)
}

// eachSchema visits every subschema, beside the JSON that it was read from.
func eachSchema(s *jsonschema.Schema, written any, visit func(*jsonschema.Schema, map[string]any) error) error {
	node, ok := written.(map[string]any)
	if s == nil || !ok {
		return nil
	}
	var errs []error
	for key, child := range map[string]*jsonschema.Schema{
		"items": s.Items, "additionalItems": s.AdditionalItems, "unevaluatedItems": s.UnevaluatedItems,
		"additionalProperties": s.AdditionalProperties, "unevaluatedProperties": s.UnevaluatedProperties,
		"contains": s.Contains, "propertyNames": s.PropertyNames, "contentSchema": s.ContentSchema,
		"not": s.Not, "if": s.If, "then": s.Then, "else": s.Else,
	} {
		errs = append(errs, eachSchema(child, node[key], visit))
	}
	for key, children := range map[string][]*jsonschema.Schema{
		"allOf": s.AllOf, "anyOf": s.AnyOf, "oneOf": s.OneOf, "prefixItems": s.PrefixItems, "items": s.ItemsArray,
	} {
		for i, child := range children {
			errs = append(errs, eachSchema(child, step(node[key], strconv.Itoa(i)), visit))
		}
	}
	for key, children := range map[string]map[string]*jsonschema.Schema{
		"properties": s.Properties, "patternProperties": s.PatternProperties, "$defs": s.Defs,
		"definitions": s.Definitions, "dependentSchemas": s.DependentSchemas, "dependencies": s.DependencySchemas,
	} {
		for name, child := range children {
			errs = append(errs, eachSchema(child, step(node[key], name), visit))
		}
	}
	return errors.Join(append(errs, visit(s, node))...)
}

// structural lists the keywords that lead to another schema. The library reads
// them in any case, and would follow a $REF that nothing here has checked.
const structural = `$ref $dynamicRef $defs definitions allOf anyOf oneOf not if then else
	items prefixItems additionalItems unevaluatedItems contains contentSchema properties patternProperties
	additionalProperties unevaluatedProperties propertyNames dependentSchemas dependencies`

// checkReferences refuses references that leave the schema, and loops that
// consume no input: the library would follow one until the stack overflows,
// which no recover catches. checked is false for references being followed.
func (s *schema) checkReferences(written any, checked map[string]bool) error {
	node, _ := written.(map[string]any)
	if node["$dynamicRef"] != nil {
		return errors.New("$dynamicRef is not supported: use $ref")
	}
	for key := range node {
		for keyword := range strings.FieldsSeq(structural) {
			if key != keyword && strings.EqualFold(key, keyword) {
				return fmt.Errorf("%s is not a keyword: write %s", key, keyword)
			}
		}
	}
	if ref, ok := node["$ref"].(string); ok && !checked[ref] {
		if _, following := checked[ref]; following {
			return fmt.Errorf("$ref %q leads back to itself", ref)
		}
		target := s.follow(ref)
		if target == nil {
			return fmt.Errorf("$ref %q does not point into this schema, and nothing is loaded from elsewhere: put it under #/$defs", ref)
		}
		checked[ref] = false
		if err := s.checkReferences(target, checked); err != nil {
			return err
		}
		checked[ref] = true
	}
	for _, branch := range branches(node) {
		if err := s.checkReferences(branch, checked); err != nil {
			return err
		}
	}
	return nil
}

// branches lists the subschemas that apply to the same value as node.
func branches(node map[string]any) []any {
	var all []any
	for key, child := range node {
		switch key {
		case "not", "if", "then", "else":
			all = append(all, child)
		case "allOf", "anyOf", "oneOf":
			list, _ := child.([]any)
			all = append(all, list...)
		case "dependentSchemas", "dependencies":
			named, _ := child.(map[string]any)
			for _, branch := range named {
				all = append(all, branch)
			}
		}
	}
	return all
}

// follow returns what a JSON pointer such as #/$defs/x names, or nil.
func (s *schema) follow(ref string) any {
	pointer, err := url.PathUnescape(ref)
	if err != nil || ref != "#" && !strings.HasPrefix(ref, "#/") {
		return nil
	}
	target := s.root
	for _, part := range strings.Split(pointer, "/")[1:] {
		target = step(target, strings.ReplaceAll(strings.ReplaceAll(part, "~1", "/"), "~0", "~"))
	}
	return target
}

func step(value any, key string) any {
	switch v := value.(type) {
	case map[string]any:
		return v[key]
	case []any:
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(v) {
			return v[i]
		}
	}
	return nil
}

// Validate checks arguments against the tool's schema, and returns the bytes
// to give to Inspect and Run: a private copy, or {} for none. Its errors are
// of type [*Error].
func (e Entry) Validate(args json.RawMessage) (json.RawMessage, error) {
	if len(args) > MaxArguments {
		return nil, Errorf(InvalidArguments, "the arguments take %d bytes, and the most is %d MiB", len(args), MaxArguments>>20).
			WithHint("send the data in several calls")
	}
	args = bytes.Clone(bytes.Trim(args, " \t\r\n"))
	if len(args) == 0 || string(args) == "null" {
		args = json.RawMessage("{}")
	}
	value, err := parse(args)
	if err != nil {
		return nil, Errorf(InvalidArguments, "cannot read the arguments: %v", err).WithHint("%s", e.schema.usage())
	}
	if _, ok := value.(map[string]any); !ok {
		return nil, Errorf(InvalidArguments, "the arguments must be a JSON object, not %s", describe(value)).WithHint("%s", e.schema.usage())
	}
	// The common faults are found first, to word them for a model. The library
	// then has the last word on every keyword.
	if faults := e.schema.faults(value); len(faults) > 0 {
		return nil, Errorf(InvalidArguments, "%s", strings.Join(faults, "; ")).WithHint("%s", e.schema.usage())
	}
	if err := e.schema.resolved.Validate(mapNumbers(value, native)); err != nil {
		return nil, Errorf(InvalidArguments, "%s", reword(err)).WithHint("%s", e.schema.usage())
	}
	return args, nil
}

// reword turns the library's trail through the schema into a parameter's name.
func reword(err error) string {
	trail := regexp.MustCompile(`^validating (\S+): `)
	property := regexp.MustCompile(`/properties/([^/]+)$`)
	text := err.Error()
	var names []string
	for m := trail.FindStringSubmatch(text); m != nil; m = trail.FindStringSubmatch(text) {
		if name := property.FindStringSubmatch(m[1]); name != nil {
			names = append(names, name[1])
		}
		text = text[len(m[0]):]
	}
	if strings.HasPrefix(text, "anyOf: ") {
		_, reasons, _ := strings.Cut(text, "\n")
		text = "fits none of the allowed forms: " + strings.ReplaceAll(reasons, "\n", "; ")
	}
	if len(names) == 0 {
		return clip(text)
	}
	return fmt.Sprintf("parameter %q: %s", strings.Join(names, "."), clip(text))
}
