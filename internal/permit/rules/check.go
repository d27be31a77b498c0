package rules

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/tool"
)

// Check returns a warning for each rule that can never apply, because it names
// none of tools, or a parameter that none of its tools has.
func (s *Set) Check(tools []tool.Entry) []string {
	if s == nil {
		return nil
	}
	var warnings []string
	for i, r := range slices.Concat(s.rules, s.writes) {
		if i >= len(s.rules) {
			r.args = nil // its glob is no parameter
		}
		var names, parameters []string
		matched := false
		for _, t := range tools {
			if names = append(names, t.Name); r.names(t.Name) {
				var schema struct{ Properties map[string]json.RawMessage }
				_ = json.Unmarshal(t.Parameters, &schema) // The registry has compiled it.
				matched, parameters = true, slices.AppendSeq(parameters, maps.Keys(schema.Properties))
				if t.Name == "fs:patch" { // Its paths lie inside its text.
					parameters = append(parameters, "path")
				}
			}
		}
		if !matched {
			warnings = append(warnings, fmt.Sprintf("%s matches no tool; %s", r.By, advice(r.tool, names, "mitten tools lists them")))
			continue
		}
		for _, a := range r.args {
			if !slices.Contains(parameters, a.name) {
				warnings = append(warnings, fmt.Sprintf("%s names the parameter %q, which %s does not have; %s",
					r.By, a.name, r.tool, advice(a.name, parameters, "mitten tools --json lists them")))
			}
		}
	}
	return warnings
}

func advice(word string, known []string, otherwise string) string {
	if near := display.Nearest(word, known); near != "" {
		return "did you mean " + near + "?"
	}
	return otherwise
}
