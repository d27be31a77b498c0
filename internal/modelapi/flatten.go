package modelapi

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Flatten returns an object's schema with no union at its top, since one such
// tool makes a vendor reject the whole request. The result accepts all that the
// original does.
func Flatten(schema map[string]any) map[string]any {
	budget := 256 // ends references that loop or multiply
	return flatten(schema, schema, &budget)
}

func flatten(node, root object, budget *int) object {
	flat := object{}
	maps.Copy(flat, node)
	properties := object{}
	own, _ := node["properties"].(object)
	maps.Copy(properties, own)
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
