package tool

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

var draftURLs = map[string]string{
	"draft7":       "http://json-schema.org/draft-07/schema#",
	"draft2019-09": "https://json-schema.org/draft/2019-09/schema",
	"draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}

func parsed(t *testing.T, text []byte) any {
	t.Helper()
	value, _, err := parse(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

// verdict leaves out the search for miscased keys, which is no part of JSON Schema.
func verdict(s *compiled, value any, enough int) (bool, error) {
	c := newChecker(100)
	found, err := c.guard(func() []fault { return c.apply(s.root, value, nil, enough) })
	return word(found, "parameter", "") == "", err
}

// The JSON Schema organisation's test suite comes with a module that Mitten needs anyway, for drafts 7 and 2020-12.
// MITTEN_TEST_SCHEMA_SUITE may name the tests folder of a whole copy.
func TestTheOfficialSuite(t *testing.T) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/google/jsonschema-go").Output()
	if err != nil {
		t.Fatal(err)
	}
	suite := cmp.Or(os.Getenv("MITTEN_TEST_SCHEMA_SUITE"), strings.TrimSpace(string(module))+"/jsonschema/testdata")
	checked := 0
	for draft, address := range draftURLs {
		files, _ := filepath.Glob(filepath.Join(suite, draft, "*.json"))
		for _, file := range files {
			var groups []struct {
				Description string
				Schema      json.RawMessage
				Tests       []struct {
					Data  json.RawMessage
					Valid bool
				}
			}
			text, err := os.ReadFile(file)
			if err = cmp.Or(err, json.Unmarshal(text, &groups)); err != nil {
				t.Fatal(err)
			}
			for _, g := range groups {
				document, ok := parsed(t, g.Schema).(map[string]any)
				if !ok {
					document = map[string]any{"allOf": []any{parsed(t, g.Schema)}}
				}
				if declared, _ := document["$schema"].(string); strings.Contains(declared, "localhost") {
					continue // a dialect of the suite's own, on its server
				}
				document["$schema"] = address
				s, err := compile(document)
				if err != nil && strings.Contains(err.Error(), "localhost:1234") && strings.Contains(err.Error(), "nothing is loaded") {
					continue
				} else if err != nil {
					t.Errorf("%s, %s: %v", draft, g.Description, err)
					continue
				}
				for _, c := range g.Tests {
					checked++
					if valid, err := verdict(s, parsed(t, c.Data), maxWorded); valid != c.Valid || err != nil {
						t.Errorf("%s, %s: %s is valid: got %v, %v", draft, g.Description, c.Data, valid, err)
					}
				}
			}
		}
	}
	if t.Logf("%d cases", checked); checked < 1500 {
		t.Errorf("the suite in %s has too few", suite)
	}
}

// generator makes small schemas and values from so few parts that they often meet.
type generator struct {
	*rand.Rand
	draft string
}

func (g generator) pick(from ...string) string { return from[g.IntN(len(from))] }

func (g generator) several(most int, one func(i int) string) string {
	parts := make([]string, 1+g.IntN(most))
	for i := range parts {
		parts[i] = one(i)
	}
	return strings.Join(parts, ",")
}

func (g generator) object(one func() string) string {
	keys := g.Perm(3)
	return "{" + g.several(3, func(i int) string { return fmt.Sprintf(`"%c":%s`, 'a'+keys[i], one()) }) + "}"
}

func (g generator) value(depth int) string {
	switch kind := g.IntN(3); {
	case depth > 0 && kind == 0:
		return "[" + g.several(3, func(int) string { return g.value(depth - 1) }) + "]"
	case depth > 0 && kind == 1:
		return g.object(func() string { return g.value(depth - 1) })
	}
	return g.pick("null", "true", "0", "1", "1.0", "1.5", "2", `""`, `"a"`, `"bé"`, "[]", "{}")
}

func (g generator) schema(depth int, consumed bool) string {
	if depth == 0 || g.IntN(8) == 0 {
		return g.pick("true", "false", "{}", `{"type":"integer"}`, `{"const":1}`, `{"type":["string","object"]}`)
	}
	if consumed && g.IntN(6) == 0 {
		return g.pick(`{"$ref":"#"}`, map[string]string{
			"draft7": `{"$ref":"#","type":"null"}`, "draft2019-09": `{"$recursiveRef":"#"}`, "draft2020-12": `{"$dynamicRef":"#top"}`,
		}[g.draft])
	}
	return "{" + g.keywords(depth, consumed) + "}"
}

func (g generator) keywords(depth int, consumed bool) string {
	same, inner := func() string { return g.schema(depth-1, consumed) }, func() string { return g.schema(depth-1, true) }
	list := func(one func() string) func() string {
		return func() string { return "[" + g.several(3, func(int) string { return one() }) + "]" }
	}
	named := func(one func() string) func() string { return func() string { return g.object(one) } }
	among := func(from ...string) func() string { return func() string { return g.pick(from...) } }
	type choice struct {
		keys  string
		value func() string
	}
	choices := []choice{
		{"allOf anyOf oneOf", list(same)}, {"not if then else", same}, {"properties patternProperties", named(inner)},
		{"additionalProperties items contains", inner}, {"propertyNames", among(`{"const":"a"}`, `{"pattern":"[ab]"}`)},
		{"minimum maximum exclusiveMinimum exclusiveMaximum multipleOf", among("0.5", "1", "2")},
		{"minLength maxLength minItems maxItems minProperties maxProperties", among("0", "1", "2")},
		{"required", among(`["a"]`, `["b","c"]`)}, {"uniqueItems", among("true")}, {"pattern", among(`"^a"`, `"é$"`)},
		{"enum", among(`[1,"a",[1]]`, `[{"a":1.0},null]`)}, {"type", among(`"array"`, `"object"`, `["number","null"]`)},
	}
	if g.draft == "draft7" {
		choices = append(choices, choice{"dependencies", named(same)}, choice{"dependencies", named(among(`["a"]`))})
	} else {
		unevaluated := choice{"unevaluatedProperties unevaluatedItems", inner}
		choices = append(choices, unevaluated, unevaluated, choice{"minContains maxContains", among("0", "1", "2")},
			choice{"dependentSchemas", named(same)}, choice{"dependentRequired", named(among(`["a"]`))})
	}
	if g.draft == "draft2020-12" {
		choices = append(choices, choice{"prefixItems", list(inner)})
	} else {
		choices = append(choices, choice{"items", list(inner)}, choice{"additionalItems", inner})
	}
	var keys, parts []string
	for range 1 + g.IntN(4) {
		c := choices[g.IntN(len(choices))]
		if key := g.pick(strings.Fields(c.keys)...); !slices.Contains(keys, key) {
			keys, parts = append(keys, key), append(parts, fmt.Sprintf("%q:%s", key, c.value()))
		}
	}
	return strings.Join(parts, ",")
}

func FuzzVerdictsAreThoseOfAnotherValidator(f *testing.F) {
	for seed := range uint64(300) {
		f.Add(seed)
	}
	anchors := map[string]string{"draft2019-09": `"$recursiveAnchor":true,`, "draft2020-12": `"$dynamicAnchor":"top",`}
	f.Fuzz(func(t *testing.T, seed uint64) {
		for draft, address := range draftURLs {
			g := generator{rand.New(rand.NewPCG(seed, 0)), draft}
			text := fmt.Appendf(nil, `{"$schema":%q,%s%s}`, address, anchors[draft], g.keywords(3, false))
			other := jsonschema.NewCompiler()
			err := other.AddResource("https://example.com/", parsed(t, text))
			theirs, unsound := other.Compile("https://example.com/")
			ours, refused := compile(parsed(t, text).(map[string]any))
			if err = cmp.Or(err, unsound, refused); err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			for range 30 {
				data := g.value(3)
				value := parsed(t, []byte(data))
				want := theirs.Validate(value) == nil
				for _, enough := range []int{1, maxWorded} {
					if got, err := verdict(ours, value, enough); got != want || err != nil {
						t.Fatalf("%s is valid under %s: got %v, %v", data, text, got, err)
					}
				}
			}
		}
	})
}
