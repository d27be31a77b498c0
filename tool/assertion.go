package tool

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"
)

// An assertion is a keyword that holds no subschema. It passes a value of a type that it is not about.
type assertion func(c *checker, value any) []fault

// about makes an assertion on the values of one type.
func about[T any](check func(T) []fault) assertion {
	return func(_ *checker, value any) []fault {
		if typed, ok := value.(T); ok {
			return check(typed)
		}
		return nil
	}
}

func (n *node) addAssertions(written map[string]any) error {
	if written["type"] != nil {
		n.kinds = append(n.kinds, ofType(words(written["type"])))
	}
	if want, ok := written["const"]; ok {
		n.kinds = append(n.kinds, oneOfValues([]any{want}, func() string { return spell(want) }))
	}
	if want, ok := written["enum"].([]any); ok && n.pointer == "/definitions/simpleTypes" && n.resource.draft == ownForm {
		n.kinds = append(n.kinds, isTypeName)
	} else if ok {
		n.kinds = append(n.kinds, oneOfValues(want, func() string { return "one of " + spell(want) }))
	}
	for _, key := range slices.Sorted(maps.Keys(written)) {
		if bound := newBound(key, written[key]); bound != nil {
			n.bounds = append(n.bounds, bound)
		}
	}
	source, ok := written["pattern"].(string)
	if !ok {
		return nil
	}
	pattern, err := compilePattern(source)
	n.bounds = append(n.bounds, func(c *checker, value any) []fault {
		text, ok := value.(string)
		return unless(!ok || c.matches(pattern, text), func(name string) string {
			return fmt.Sprintf("%s: pattern: %s does not match %s", name, describe(value), clip(source))
		})
	})
	return err
}

// newBound returns nil for a keyword that is none.
func newBound(key string, want any) assertion {
	switch key {
	case "minimum":
		return number("at least", want, func(n, want *big.Rat) bool { return n.Cmp(want) >= 0 })
	case "maximum":
		return number("at most", want, func(n, want *big.Rat) bool { return n.Cmp(want) <= 0 })
	case "exclusiveMinimum":
		return number("more than", want, func(n, want *big.Rat) bool { return n.Cmp(want) > 0 })
	case "exclusiveMaximum":
		return number("less than", want, func(n, want *big.Rat) bool { return n.Cmp(want) < 0 })
	case "multipleOf":
		return number("a multiple of", want, func(n, want *big.Rat) bool { return n.Quo(n, want).IsInt() })
	case "minLength", "maxLength":
		return size(key, want, utf8.RuneCountInString)
	case "minItems", "maxItems":
		return size(key, want, func(list []any) int { return len(list) })
	case "minProperties", "maxProperties":
		return size(key, want, func(object map[string]any) int { return len(object) })
	case "required":
		return required(words(want))
	case "dependencies", "dependentRequired":
		return dependentRequired(want.(map[string]any))
	case "uniqueItems":
		if want == true {
			return about(uniqueItems)
		}
	}
	return nil
}

func ofType(want []string) assertion {
	want = slices.DeleteFunc(slices.Clone(typeNames), func(name string) bool { return !slices.Contains(want, name) })
	return func(_ *checker, value any) []fault {
		if slices.ContainsFunc(want, func(name string) bool { return hasType(value, name) }) {
			return nil
		}
		return mustBe(value, func() string { return "of type " + strings.Join(want, " or ") })
	}
}

func hasType(value any, name string) bool {
	switch v := value.(type) {
	case bool:
		return name == "boolean"
	case json.Number:
		return name == "number" || name == "integer" && (!strings.ContainsAny(string(v), ".eE") || exact(v).IsInt())
	case string:
		return name == "string"
	case []any:
		return name == "array"
	case map[string]any:
		return name == "object"
	}
	return name == "null"
}

func isTypeName(_ *checker, value any) []fault {
	text, _ := value.(string)
	return unless(slices.Contains(typeNames, text), func(name string) string {
		return fmt.Sprintf("%s: %s is not a type in JSON Schema: write one of string, number, integer, boolean, array, object, null", name, spell(value))
	})
}

func oneOfValues(want []any, spelled func() string) assertion {
	return func(_ *checker, value any) []fault {
		if slices.ContainsFunc(want, func(one any) bool { return equal(one, value) }) {
			return nil
		}
		return mustBe(value, spelled)
	}
}

func number(relation string, written any, holds func(n, want *big.Rat) bool) assertion {
	want := exact(written.(json.Number))
	return about(func(n json.Number) []fault {
		if holds(exact(n), want) {
			return nil
		}
		return mustBe(n, func() string { return relation + " " + decimal(want) })
	})
}

func size[T any](key string, written any, measure func(T) int) assertion {
	want, least := count(written, 0), strings.HasPrefix(key, "min")
	return about(func(value T) []fault {
		got := measure(value)
		return unless(got == want || got > want == least, func(name string) string { return fmt.Sprintf("%s: %s: got %d, want %d", name, key, got, want) })
	})
}

// count reads a keyword that holds a whole number, which may be larger than any value's size.
func count(written any, absent int) int {
	n, ok := written.(json.Number)
	if !ok {
		return absent
	}
	size, _ := n.Float64() // parse has tried it
	return int(min(size, math.MaxInt32))
}

func required(keys []string) assertion {
	return about(func(object map[string]any) (found []fault) {
		for _, key := range keys {
			if _, ok := object[key]; !ok && len(found) < maxWorded {
				found = append(found, fault{at: "." + clip(key), word: func(name string) string { return "missing " + name }})
			}
		}
		return found
	})
}

func dependentRequired(written map[string]any) assertion {
	return about(func(object map[string]any) (found []fault) {
		for given, needs := range written {
			if _, ok := object[given]; !ok {
				continue
			}
			for _, key := range words(needs) {
				_, ok := object[key]
				found = append(found, unless(ok || len(found) >= maxWorded, func(name string) string {
					return fmt.Sprintf("%s has '%s', and so needs '%s' too", name, clip(given), clip(key))
				})...)
			}
		}
		return found
	})
}

// uniqueItems compares digests, since comparing each pair would take time in the square of the length.
func uniqueItems(list []any) []fault {
	first, hash := map[[sha256.Size]byte]int{}, sha256.New()
	for i, item := range list {
		hash.Reset()
		writeCanonical(hash, item)
		digest := [sha256.Size]byte(hash.Sum(nil))
		if earlier, seen := first[digest]; seen {
			return unless(false, func(name string) string {
				return fmt.Sprintf("%s: items %d and %d are equal, and none may repeat", name, earlier, i)
			})
		}
		first[digest] = i
	}
	return nil
}

// writeCanonical writes the same text for equal values, and only for them.
func writeCanonical(w io.Writer, value any) {
	switch v := value.(type) {
	case json.Number:
		fmt.Fprintf(w, "%s,", exact(v))
	case []any:
		fmt.Fprintf(w, "[%d,", len(v))
		for _, item := range v {
			writeCanonical(w, item)
		}
	case map[string]any:
		fmt.Fprintf(w, "{%d,", len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			writeCanonical(w, key)
			writeCanonical(w, v[key])
		}
	default:
		fmt.Fprintf(w, "%#v,", v)
	}
}

func equal(a, b any) bool {
	switch a := a.(type) {
	case json.Number:
		b, ok := b.(json.Number)
		return ok && (a == b || exact(a).Cmp(exact(b)) == 0)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, equal)
	}
	return a == b
}
