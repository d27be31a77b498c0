package mcp

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"

	vendors "github.com/mitten/mitten/internal/provider"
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
	if flat := vendors.Flatten(top); !reflect.DeepEqual(flat, top) {
		advertised, _ = json.Marshal(flat)
	}
	return advertised, checked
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
