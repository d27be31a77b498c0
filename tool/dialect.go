package tool

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// maxSubschemas bounds compiling, which takes time in the square of their number.
const maxSubschemas = 10_000

// The drafts, oldest first. Drafts 4 and 6 are read as 7.
const (
	draft7 = iota
	draft2019
	draft2020
)

// What a keyword's value is.
const (
	plain = iota
	oneOrList
	byName
)

// keywords gives, for each, what it holds and the first draft that knows it.
var keywords = map[string]struct{ holds, since int }{
	"type": {}, "enum": {}, "const": {}, "required": {}, "pattern": {}, "uniqueItems": {}, "multipleOf": {},
	"minimum": {}, "maximum": {}, "exclusiveMinimum": {}, "exclusiveMaximum": {}, "minLength": {}, "maxLength": {},
	"minItems": {}, "maxItems": {}, "minProperties": {}, "maxProperties": {}, "$ref": {}, "default": {}, "examples": {},

	"allOf": {holds: oneOrList}, "anyOf": {holds: oneOrList}, "oneOf": {holds: oneOrList}, "not": {holds: oneOrList},
	"if": {holds: oneOrList}, "then": {holds: oneOrList}, "else": {holds: oneOrList},
	"items": {holds: oneOrList}, "additionalItems": {holds: oneOrList}, "contains": {holds: oneOrList},
	"additionalProperties": {holds: oneOrList}, "propertyNames": {holds: oneOrList},
	"properties": {holds: byName}, "patternProperties": {holds: byName}, "dependencies": {holds: byName},
	"definitions": {holds: byName}, "$defs": {holds: byName},

	"$anchor": {plain, draft2019}, "$recursiveRef": {plain, draft2019}, "$recursiveAnchor": {plain, draft2019},
	"minContains": {plain, draft2019}, "maxContains": {plain, draft2019}, "dependentRequired": {plain, draft2019},
	"unevaluatedItems": {oneOrList, draft2019}, "unevaluatedProperties": {oneOrList, draft2019},
	"dependentSchemas": {byName, draft2019},

	"prefixItems": {oneOrList, draft2020}, "$dynamicRef": {plain, draft2020}, "$dynamicAnchor": {plain, draft2020},
}

// dialect chooses the draft of a schema. A validator passes over the keywords
// of other drafts, and tools' schemas often name no draft, or the wrong one.
type dialect struct {
	// defined points at the subschemas that the root need not lead to.
	defined []string
	count   int
	refers  bool
}

// settle sets $schema to the draft nearest the declared one that knows all the keywords in use.
func (d *dialect) settle(top map[string]any, pointer string) error {
	declared, _ := top["$schema"].(string)
	delete(top, "$schema")
	var nodes []map[string]any
	if err := d.collect(top, pointer, true, &nodes); err != nil {
		return err
	}
	least, before2020 := draft7, false
	for _, node := range nodes {
		for key := range node {
			least = max(least, keywords[key].since)
		}
		_, tuple := node["items"].([]any)
		before2020 = before2020 || tuple || node["$recursiveAnchor"] != nil
	}
	draft := draft2020
	if strings.Contains(declared, "/draft-0") {
		draft = draft7
	} else if strings.Contains(declared, "/2019-09") || before2020 {
		draft = draft2019
	}
	draft = max(draft, least)
	for _, node := range nodes {
		if draft == draft2020 {
			respellTuple(node)
		}
		if pointer == "" && !d.refers {
			delete(node, "$id") // generators repeat one wherever they inline its type
		}
	}
	top["$schema"] = [...]string{
		"http://json-schema.org/draft-07/schema", "https://json-schema.org/draft/2019-09/schema", "https://json-schema.org/draft/2020-12/schema",
	}[draft]
	return nil
}

// collect tidies and appends the subschemas in a value. It is not sure of those
// under an unknown keyword, such as OpenAPI's components, where a $ref may lead.
func (d *dialect) collect(value any, pointer string, sure bool, nodes *[]map[string]any) error {
	list, _ := value.([]any)
	for i, item := range list {
		if err := d.collect(item, pointer+"/"+strconv.Itoa(i), sure, nodes); err != nil {
			return err
		}
	}
	node, ok := value.(map[string]any)
	if _, boolean := value.(bool); ok || boolean {
		d.count++
	}
	if d.count > maxSubschemas {
		return fmt.Errorf("the schema has more than %d subschemas", maxSubschemas)
	} else if !ok {
		return nil
	} else if node["$schema"] != nil && node["$id"] != nil {
		return d.settle(node, pointer)
	}
	tidy(node)
	*nodes = append(*nodes, node)
	d.refers = d.refers || node["$ref"] != nil || node["$dynamicRef"] != nil || node["$recursiveRef"] != nil
	if sure && node["$dynamicAnchor"] != nil {
		d.defined = append(d.defined, pointer)
	}
	for _, key := range slices.Sorted(maps.Keys(node)) {
		keyword, known := keywords[key]
		if sure && !known {
			if err := refuseMiscased(key); err != nil {
				return err
			}
		}
		children := map[string]any{}
		if named, _ := node[key].(map[string]any); keyword.holds == byName {
			for name, child := range named {
				children[extend(extend(pointer, key), name)] = child
			}
		} else if keyword.holds == oneOrList || !known {
			children[extend(pointer, key)] = node[key]
		}
		for at, child := range children {
			if sure && (key == "$defs" || key == "definitions") {
				d.defined = append(d.defined, at)
			}
			if err := d.collect(child, at, sure && known, nodes); err != nil {
				return err
			}
		}
	}
	return nil
}

func refuseMiscased(key string) error {
	for keyword := range keywords {
		if strings.EqualFold(key, keyword) && keyword != "default" && keyword != "examples" {
			return fmt.Errorf("%s is not a keyword: write %s", key, keyword)
		}
	}
	return nil
}

// extend adds a key to a JSON pointer, as it is written in a URL.
func extend(pointer, key string) string {
	return pointer + "/" + url.PathEscape(strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1"))
}

// tidy mends what generators write with a plain meaning, and a draft forbids.
func tidy(node map[string]any) {
	maps.DeleteFunc(node, func(key string, value any) bool { return value == nil && key != "const" || key == "$schema" })
	for _, key := range []string{"required", "enum", "type"} {
		if list, ok := node[key].([]any); ok {
			seen := map[string]bool{}
			node[key] = slices.DeleteFunc(list, func(item any) bool {
				text, _ := json.Marshal(item)
				repeated := seen[string(text)]
				seen[string(text)] = true
				return repeated
			})
		}
	}
	// In draft 4 and OpenAPI 3.0, these are switches on the bound.
	for open, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if node[open] == false {
			delete(node, open)
		} else if node[open] == true && node[bound] != nil {
			node[open] = node[bound]
			delete(node, bound)
		}
	}
}

// respellTuple writes a tuple of the older drafts as 2020-12 does.
func respellTuple(node map[string]any) {
	if tuple, ok := node["items"].([]any); ok && node["prefixItems"] == nil {
		node["prefixItems"] = tuple
		delete(node, "items")
	}
	if rest := node["additionalItems"]; rest != nil && node["prefixItems"] != nil && node["items"] == nil {
		node["items"] = rest
	}
}
