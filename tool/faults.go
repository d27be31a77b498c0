package tool

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mitten/mitten/internal/suggest"
)

// maxFaults is enough for a model to mend its call in one turn.
const maxFaults = 5

// A clause is a subschema that bears on a value. It binds unless it lies in a
// branch that the value need not take, as under anyOf.
type clause struct {
	node  map[string]any
	binds bool
}

type inspection struct {
	*schema
	found []string
}

// faults words what is plainly wrong with the arguments. It also refuses a key
// that differs from a declared one only in case: the schema would pass it by,
// and encoding/json would then fill the declared field from it.
func (s *schema) faults(value any) []string {
	in := inspection{schema: s}
	in.value("", value, s.clauses(nil, s.root, true, map[string]bool{}))
	return in.found
}

// clauses appends a subschema and all that apply to the same value through it.
func (s *schema) clauses(all []clause, written any, binds bool, followed map[string]bool) []clause {
	node, ok := written.(map[string]any)
	if !ok {
		return all
	}
	if ref, ok := node["$ref"].(string); ok {
		if bound, seen := followed[ref]; !seen || binds && !bound {
			followed[ref] = binds
			all = s.clauses(all, s.follow(ref), binds, followed)
		}
		// Before draft 2019, a reference's siblings are ignored.
		binds = binds && s.resolved.Schema().Schema == ""
	}
	all = append(all, clause{node, binds})
	for _, branch := range branches(node) {
		all = s.clauses(all, branch, false, followed)
	}
	return all
}

func (in *inspection) report(format string, args ...any) {
	if fault := fmt.Sprintf(format, args...); len(in.found) < maxFaults && !slices.Contains(in.found, fault) {
		in.found = append(in.found, fault)
	}
}

func (in *inspection) value(path string, value any, clauses []clause) {
	if len(clauses) == 0 || len(in.found) == maxFaults {
		return
	}
	for _, c := range clauses {
		if !c.binds {
			continue
		}
		if want := unmet(c.node, value); want != "" {
			in.report("parameter %q must be %s, not %s", clip(path), want, describe(value))
			return
		}
	}
	switch v := value.(type) {
	case map[string]any:
		in.object(path, v, clauses)
	case []any:
		for i, item := range v {
			in.value(fmt.Sprintf("%s[%d]", path, i), item, in.itemClauses(clauses, i))
		}
	}
}

func (in *inspection) object(path string, object map[string]any, clauses []clause) {
	if path != "" {
		path += "."
	}
	var declared []string
	for _, c := range clauses {
		properties, _ := c.node["properties"].(map[string]any)
		declared = slices.AppendSeq(declared, maps.Keys(properties))
	}
	slices.Sort(declared)
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if len(in.found) == maxFaults {
			return
		}
		inner, refused := in.propertyClauses(clauses, key)
		twin := slices.IndexFunc(declared, func(name string) bool { return strings.EqualFold(name, key) })
		switch {
		case twin >= 0 && !slices.Contains(declared, key):
			in.report("unknown parameter %q (did you mean %q?)", clip(path+key), declared[twin])
		case refused:
			if near := suggest.Nearest(clip(key), declared); near != "" {
				in.report("unknown parameter %q (did you mean %q?)", clip(path+key), near)
			} else {
				in.report("unknown parameter %q", clip(path+key))
			}
		default:
			in.value(path+key, object[key], inner)
		}
	}
	for _, c := range clauses {
		for _, name := range words(c.node["required"]) {
			if _, given := object[name]; c.binds && !given {
				in.report("missing parameter %q", clip(path+name))
			}
		}
	}
}

func (in *inspection) propertyClauses(clauses []clause, key string) (inner []clause, refused bool) {
	followed := map[string]bool{}
	for _, c := range clauses {
		patterns, _ := c.node["patternProperties"].(map[string]any)
		for _, child := range patterns {
			inner = in.clauses(inner, child, false, followed)
		}
		if child := step(c.node["properties"], key); child != nil {
			inner = in.clauses(inner, child, c.binds, followed)
			continue
		}
		binds := c.binds && len(patterns) == 0
		refused = refused || binds && c.node["additionalProperties"] == false
		inner = in.clauses(inner, c.node["additionalProperties"], binds, followed)
		inner = in.clauses(inner, c.node["unevaluatedProperties"], false, followed)
	}
	return inner, refused
}

func (in *inspection) itemClauses(clauses []clause, index int) (inner []clause) {
	followed := map[string]bool{}
	for _, c := range clauses {
		inner = in.clauses(inner, c.node["items"], c.binds && c.node["prefixItems"] == nil, followed)
		for _, key := range []string{"prefixItems", "items"} {
			if tuple, _ := c.node[key].([]any); index < len(tuple) {
				inner = in.clauses(inner, tuple[index], false, followed)
			}
		}
		for _, key := range []string{"additionalItems", "unevaluatedItems", "contains"} {
			inner = in.clauses(inner, c.node[key], false, followed)
		}
	}
	return inner
}

// unmet says what node asks for that value is not, or returns "".
func unmet(node map[string]any, value any) string {
	if types := words(node["type"]); len(types) > 0 && !slices.ContainsFunc(types, func(t string) bool { return is(value, t) }) {
		return "of type " + strings.Join(types, " or ")
	}
	if values, ok := node["enum"].([]any); ok && !slices.ContainsFunc(values, func(v any) bool { return same(v, value) }) {
		list, _ := json.Marshal(values)
		return "one of " + clip(string(list))
	}
	n, ok := value.(json.Number)
	if !ok {
		return ""
	}
	for _, b := range []struct {
		key, wording string
		holds        func(n, bound *big.Rat) bool
	}{
		{"minimum", "at least", func(n, bound *big.Rat) bool { return n.Cmp(bound) >= 0 }},
		{"maximum", "at most", func(n, bound *big.Rat) bool { return n.Cmp(bound) <= 0 }},
		{"exclusiveMinimum", "more than", func(n, bound *big.Rat) bool { return n.Cmp(bound) > 0 }},
		{"exclusiveMaximum", "less than", func(n, bound *big.Rat) bool { return n.Cmp(bound) < 0 }},
		{"multipleOf", "a multiple of", func(n, bound *big.Rat) bool { return bound.Sign() == 0 || n.Quo(n, bound).IsInt() }},
	} {
		if bound, ok := node[b.key].(json.Number); ok && !b.holds(exact(n), exact(bound)) {
			return b.wording + " " + string(bound)
		}
	}
	return ""
}

func same(a, b any) bool {
	_, aNumber := a.(json.Number)
	_, bNumber := b.(json.Number)
	return aNumber == bNumber && jsonschema.Equal(a, b)
}

func is(value any, kind string) bool {
	switch v := value.(type) {
	case string:
		return kind == "string"
	case bool:
		return kind == "boolean"
	case json.Number:
		return kind == "number" || kind == "integer" && exact(v).IsInt()
	case []any:
		return kind == "array"
	case map[string]any:
		return kind == "object"
	}
	return kind == "null"
}

func describe(value any) string {
	switch v := value.(type) {
	case nil:
		return "null"
	case string:
		return fmt.Sprintf("the string %q", clip(v))
	case []any:
		return "an array"
	case map[string]any:
		return "an object"
	}
	return fmt.Sprint(value)
}

// words reads a keyword that holds a string or a list of them.
func words(value any) []string {
	if word, ok := value.(string); ok {
		return []string{word}
	}
	var all []string
	list, _ := value.([]any)
	for _, item := range list {
		if word, ok := item.(string); ok {
			all = append(all, word)
		}
	}
	return all
}

// usage lists the parameters, those that are required first.
func (s *schema) usage() string {
	properties, _ := step(s.root, "properties").(map[string]any)
	if len(properties) == 0 {
		if step(s.root, "additionalProperties") == false && step(s.root, "patternProperties") == nil {
			return "this tool takes no parameters: send {}"
		}
		return "send a JSON object that fits the tool's schema"
	}
	required := words(step(s.root, "required"))
	var first, rest []string
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		kind := strings.Join(words(step(properties[name], "type")), " or ")
		if kind == "" {
			kind = "see the schema"
		}
		if slices.Contains(required, name) {
			first = append(first, fmt.Sprintf("%s (%s, required)", name, kind))
		} else {
			rest = append(rest, fmt.Sprintf("%s (%s)", name, kind))
		}
	}
	return "the parameters are " + strings.Join(append(first, rest...), ", ")
}
