package mcp

import (
	"encoding/json"
	"reflect"
	"slices"

	vendors "github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/internal/yamlfile"
)

type object = map[string]any

// schemas returns a tool's schema as it is advertised, and as arguments are
// checked against it. One that is sound stays as it was written.
func schemas(written json.RawMessage) (advertised, checked json.RawMessage) {
	value := yamlfile.FromJSON(written)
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
	if flat := vendors.Flatten(top); !reflect.DeepEqual(flat, yamlfile.FromJSON(checked)) {
		advertised, _ = json.Marshal(flat)
	}
	return advertised, checked
}
