package mcp

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"

	vendors "github.com/mitten/mitten/internal/modelapi"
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
	if types, _ := top["type"].([]any); slices.Contains(types, any("object")) {
		top["type"] = "object"
		checked, _ = json.Marshal(top)
	}
	advertised = checked
	vendors.Localize(top)
	if flat := vendors.Flatten(top); !reflect.DeepEqual(flat, decode(checked)) {
		advertised, _ = json.Marshal(flat)
	}
	return advertised, checked
}
