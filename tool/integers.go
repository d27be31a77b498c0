package tool

import (
	"encoding/json"
	"math"
	"math/big"

	"github.com/google/jsonschema-go/jsonschema"
)

// native returns a number in a form that the library compares exactly, where
// there is one. It would take a json.Number for a string.
func native(n json.Number) any {
	if i, err := n.Int64(); err == nil {
		return i
	}
	if r := exact(n); r.IsInt() && r.Num().IsInt64() {
		return r.Num().Int64()
	} else if r.IsInt() && r.Num().IsUint64() {
		return r.Num().Uint64()
	}
	f, _ := n.Float64()
	return f
}

// keepIntegersExact undoes the rounding of a schema's large integers, which
// the library reads as float64.
func keepIntegersExact(s *jsonschema.Schema, written map[string]any) {
	if values, ok := written["enum"].([]any); ok {
		s.Enum = mapNumbers(values, native).([]any)
	}
	if value, ok := written["const"]; ok {
		s.Const = new(mapNumbers(value, native))
	}
	for _, b := range []struct {
		key     string
		field   **float64
		outward int64
		open    bool
	}{
		{"maximum", &s.Maximum, 1, false}, {"exclusiveMaximum", &s.ExclusiveMaximum, 1, true},
		{"minimum", &s.Minimum, -1, false}, {"exclusiveMinimum", &s.ExclusiveMinimum, -1, true},
	} {
		n, ok := written[b.key].(json.Number)
		if !ok {
			continue
		}
		bound := exact(n)
		inner, fits := bound.Float64()
		if fits || !bound.IsInt() || bound.Num().BitLen() > 64 {
			continue
		}
		// The bound lies between two floats. Keep the inner one, and list the
		// integers from there to the bound, of which there are at most 2,048.
		if new(big.Rat).SetFloat64(inner).Cmp(bound) == int(b.outward) {
			inner = math.Nextafter(inner, math.Inf(-int(b.outward)))
		}
		within := &jsonschema.Schema{Maximum: &inner}
		if b.outward < 0 {
			within = &jsonschema.Schema{Minimum: &inner}
		}
		edge := &jsonschema.Schema{}
		for i, _ := big.NewFloat(inner).Int(nil); i.Cmp(bound.Num()) != 0; i.Add(i, big.NewInt(b.outward)) {
			edge.Enum = append(edge.Enum, native(json.Number(i.String())))
		}
		if !b.open {
			edge.Enum = append(edge.Enum, native(n))
		}
		*b.field = nil
		s.AllOf = append(s.AllOf, &jsonschema.Schema{AnyOf: []*jsonschema.Schema{within, edge}})
	}
}
