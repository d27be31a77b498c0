package mcp

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

type object = map[string]any

// decode keeps numbers exact. It returns nil for what is not JSON.
func decode(data json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// schemas returns a tool's schema as it is advertised, and as arguments are
// checked against it. One that is sound stays as it was written.
func schemas(written json.RawMessage) (advertised, checked json.RawMessage) {
	value := decode(written)
	if value == nil || value == true {
		written, value = json.RawMessage("{}"), object{}
	}
	top, ok := value.(object)
	if !ok {
		return written, written // the registry says what is wrong
	}
	checked = written
	types, listed := top["type"].([]any)
	if listed && slices.Contains(types, any("object")) {
		top["type"] = "object"
	}
	if dropped := dropForeignPatterns(top); dropped || listed {
		checked, _ = json.Marshal(top)
	}
	advertised = checked
	budget := 256
	if flat := flatten(top, top, &budget); !reflect.DeepEqual(flat, top) {
		advertised, _ = json.Marshal(flat)
	}
	return advertised, checked
}

// flatten returns an object's schema with no union at its top, since one such
// tool makes a vendor reject the whole request. The result accepts all that the
// original does. budget ends references that loop or multiply.
func flatten(node, root object, budget *int) object {
	flat := object{}
	maps.Copy(flat, node)
	properties := object{}
	if own, ok := node["properties"].(object); ok {
		maps.Copy(properties, own)
	}
	required, _ := node["required"].([]any)
	for _, keyword := range []string{"$ref", "allOf", "anyOf", "oneOf"} {
		branches, _ := node[keyword].([]any)
		if ref, ok := node[keyword].(string); ok {
			branches = []any{follow(root, ref)}
		}
		var needed []any
		for i, branch := range branches {
			if *budget--; *budget < 0 {
				break
			}
			child, _ := branch.(object)
			child = flatten(child, root, budget)
			addProperties(properties, child["properties"].(object))
			names, _ := child["required"].([]any)
			if i == 0 || keyword == "allOf" {
				needed = append(needed, names...)
			} else {
				needed = slices.DeleteFunc(needed, func(name any) bool { return !holds(names, name) })
			}
		}
		for _, name := range needed {
			if !holds(required, name) {
				required = append(slices.Clip(required), name)
			}
		}
	}
	for keyword := range strings.FieldsSeq("$ref allOf anyOf oneOf not enum const if then else") {
		delete(flat, keyword)
	}
	flat["type"], flat["properties"] = "object", properties
	if len(required) > 0 {
		flat["required"] = required
	}
	return flat
}

// addProperties turns a property that branches describe differently into a union, which is allowed below the top.
func addProperties(to, more object) {
	for name, schema := range more {
		old, known := to[name]
		if !known {
			to[name] = schema
			continue
		}
		choices := []any{old}
		if node, _ := old.(object); len(node) == 1 {
			if union, ok := node["anyOf"].([]any); ok {
				choices = slices.Clip(union)
			}
		}
		if !reflect.DeepEqual(old, schema) && !holds(choices, schema) {
			to[name] = object{"anyOf": append(choices, schema)}
		}
	}
}

func holds(list []any, value any) bool {
	return slices.ContainsFunc(list, func(item any) bool { return reflect.DeepEqual(item, value) })
}

func follow(root object, ref string) object {
	node := root
	for _, step := range strings.Split(ref, "/")[1:] {
		node, _ = node[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)].(object)
	}
	return node
}

// dropForeignPatterns removes the patterns that only JavaScript's engine can
// run, such as the look-ahead in Zod's e-mail check. Those are left to the server.
func dropForeignPatterns(value any) (dropped bool) {
	children, _ := value.([]any)
	if node, ok := value.(object); ok {
		if pattern, ok := node["pattern"].(string); ok {
			if _, err := regexp.Compile(pattern); err != nil {
				delete(node, "pattern")
				dropped = true
			}
		}
		children = slices.Collect(maps.Values(node))
	}
	for _, child := range children {
		dropped = dropForeignPatterns(child) || dropped
	}
	return dropped
}
