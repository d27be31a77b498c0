package tool

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/mitten/mitten/internal/display"
)

const (
	// maxFaults is enough for a model to mend its call in one turn.
	maxFaults = 5
	// maxWorded is how many are worded before the first are chosen. The library's order is random.
	maxWorded = 100
)

// faults words for a model what is wrong with a value.
type faults struct {
	noun  string
	value any
	nodes map[string]*jsonschema.Schema
	found []string
}

// of returns the faults found so far, with those of an error, which may be nil.
func (f faults) of(invalid *jsonschema.ValidationError) []string {
	if invalid != nil {
		f.add(nil, invalid)
	}
	// An unknown parameter comes first, since it often explains a missing one.
	slices.Sort(f.found)
	slices.SortStableFunc(f.found, func(a, b string) int { return strings.Compare(b[:1], a[:1]) })
	f.found = slices.Compact(f.found)
	return f.found[:min(len(f.found), maxFaults)]
}

func (f *faults) report(format string, args ...any) {
	f.found = append(f.found, fmt.Sprintf(format, args...))
}

func (f *faults) unknown(path []string, near string) {
	if len(f.found) >= maxWorded {
		return
	}
	if name, _ := f.at(path); near != "" {
		f.report("unknown %s (did you mean %q?)", name, near)
	} else {
		f.report("unknown %s", name)
	}
}

// add words an error whose location starts at base.
func (f *faults) add(base []string, e *jsonschema.ValidationError) {
	if len(f.found) >= maxWorded {
		return
	}
	path := slices.Concat(base, e.InstanceLocation)
	name, value := f.at(path)
	mustBe := func(want ...string) {
		f.report("%s must be %s, not %s", name, strings.Join(want, " "), describe(value))
	}
	switch k := e.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range e.Causes {
			f.add(base, cause)
		}
	case *kind.AnyOf, *kind.OneOf:
		if len(e.Causes) == 0 {
			f.report("%s fits several of the allowed forms, and must fit exactly one", name)
			break
		}
		// The drafts' own schemas list the types' names as one of two forms.
		if word, ok := value.(string); ok && strings.HasSuffix(e.SchemaURL, "#/properties/type") && f.nodes == nil {
			f.report("%s: %q is not a type in JSON Schema: write one of string, number, integer, boolean, array, object, null", name, clip(word))
			break
		}
		forms := faults{noun: f.noun, value: f.value, nodes: f.nodes}
		for _, cause := range e.Causes[:min(len(e.Causes), maxFaults)] {
			forms.add(base, cause)
		}
		f.report("%s fits none of the allowed forms: %s", name, clip(strings.Join(forms.of(nil), "; ")))
	case *kind.Required:
		for _, key := range k.Missing {
			missing, _ := f.at(append(path, key))
			f.report("missing %s", missing)
		}
	case *kind.AdditionalProperties:
		declared := slices.Sorted(maps.Keys(f.nodes[e.SchemaURL].Properties))
		for _, key := range k.Properties[:min(len(k.Properties), maxWorded)] {
			if twin := slices.IndexFunc(declared, func(name string) bool { return strings.EqualFold(name, key) }); twin >= 0 {
				f.unknown(append(path, key), declared[twin])
			} else {
				f.unknown(append(path, key), display.Nearest(clip(key), declared))
			}
		}
	case *kind.FalseSchema:
		f.report("%s is not allowed", name)
	case *kind.Not:
		f.report("%s has a form that the schema forbids", name)
	case *kind.Type:
		mustBe("of type", strings.Join(k.Want, " or "))
	case *kind.Enum:
		mustBe("one of", spell(k.Want))
	case *kind.Const:
		mustBe(spell(k.Want))
	case *kind.Minimum:
		mustBe("at least", decimal(k.Want))
	case *kind.Maximum:
		mustBe("at most", decimal(k.Want))
	case *kind.ExclusiveMinimum:
		mustBe("more than", decimal(k.Want))
	case *kind.ExclusiveMaximum:
		mustBe("less than", decimal(k.Want))
	case *kind.MultipleOf:
		mustBe("a multiple of", decimal(k.Want))
	case *kind.Pattern:
		f.report("%s: pattern: %s does not match %s", name, describe(value), clip(k.Want))
	default:
		if format, ok := k.(*kind.Format); ok {
			if item, ok := errors.AsType[badItem](format.Err); ok {
				invalid, _ := errors.AsType[*jsonschema.ValidationError](item.error)
				f.add(append(path, strconv.Itoa(item.index)), invalid)
				break
			}
		}
		f.report("%s: %s", name, clip(k.LocalizedString(message.NewPrinter(language.English))))
	}
}

// at names a place, as in parameter "edits[1].old", and returns what is there.
func (f *faults) at(path []string) (name string, value any) {
	value = f.value
	if len(path) == 0 {
		return "the object", value
	}
	for _, step := range path {
		list, _ := value.([]any)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			name, value = name+"["+step+"]", list[i]
		} else {
			object, _ := value.(map[string]any)
			name, value = name+"."+clip(step), object[step]
		}
	}
	return fmt.Sprintf("%s %q", f.noun, clip(name[1:])), value
}

func spell(value any) string {
	text, _ := json.Marshal(value)
	return clip(string(text))
}

// decimal writes a number that was read from JSON, and so has an end.
func decimal(n *big.Rat) string {
	digits, _ := n.FloatPrec()
	return clip(n.FloatString(digits))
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
