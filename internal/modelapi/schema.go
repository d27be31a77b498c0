package modelapi

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

// definition returns a tool's name and description, and its schema under key.
// The schema only guides a model: calls are checked against the original.
func definition(e tool.Entry, key string, legal func(parameter string) bool) object {
	written, _ := yamlfile.FromJSON(e.Parameters).(object) // the registry has checked it
	Localize(written)
	schema := Flatten(modernize(written).(object))

	description := cmp.Or(e.Description, e.Name)
	properties := schema["properties"].(object)
	required, _ := schema["required"].([]any)
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if legal != nil && !legal(name) {
			// The model can still send what the schema may not name.
			need := "optional"
			if holds(required, name) {
				need = "required"
			}
			description += fmt.Sprintf("\nIt also takes the %s parameter %s: %s", need, encode(name), encode(properties[name]))
			delete(properties, name)
			delete(schema, "additionalProperties")
		}
	}
	delete(schema, "required")
	if required = slices.DeleteFunc(required, func(name any) bool {
		key, _ := name.(string)
		return properties[key] == nil
	}); len(required) > 0 {
		schema["required"] = required
	}
	return object{"name": e.Advertised, "description": description, key: schema}
}

// modernize rewrites a schema, and all within it, in the part of draft 2020-12
// that every vendor reads. The result accepts all that the original does.
func modernize(written any) any {
	node, ok := written.(object)
	if !ok {
		if written == false {
			return object{"not": object{}}
		}
		return object{}
	}
	for _, key := range []string{"$schema", "$id", "$anchor", "$comment"} {
		delete(node, key)
	}
	// Vendors that check patterns take no look-around or back-reference.
	if pattern, ok := node["pattern"].(string); ok {
		if _, err := regexp.Compile(pattern); err != nil {
			description, _ := node["description"].(string)
			node["description"] = strings.TrimSpace(description + " It must match " + pattern)
			delete(node, "pattern")
		}
	}
	if tuple, ok := node["items"].([]any); ok { // draft 7
		node["prefixItems"], node["items"] = tuple, node["additionalItems"]
		delete(node, "additionalItems")
	}
	// OpenAI wants items for every array.
	if kinds, _ := node["type"].([]any); node["type"] == "array" || holds(kinds, "array") {
		if _, described := node["items"].(object); !described {
			node["items"] = object{}
		}
	}
	for key, value := range node {
		switch key {
		case "items", "contains", "not", "if", "then", "else", "propertyNames":
			node[key] = modernize(value)
		case "additionalProperties":
			if _, ok := value.(object); ok {
				node[key] = modernize(value)
			}
		case "allOf", "anyOf", "oneOf", "prefixItems":
			list, _ := value.([]any)
			for i := range list {
				list[i] = modernize(list[i])
			}
		case "properties", "patternProperties", "$defs", "definitions", "dependentSchemas":
			named, _ := value.(object)
			for name := range named {
				named[name] = modernize(named[name])
			}
		}
	}
	return node
}

// plainName reports whether Anthropic takes a parameter's name.
func plainName(name string) bool {
	return name != "" && len(name) <= 64 && !strings.ContainsFunc(name, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("_.-", c)
	})
}
