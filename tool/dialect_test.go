package tool_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/tool"
)

const (
	draft4    = `"$schema": "http://json-schema.org/draft-04/schema#", `
	draft7    = `"$schema": "http://json-schema.org/draft-07/schema#", `
	draft2019 = `"$schema": "https://json-schema.org/draft/2019-09/schema", `
	draft2020 = `"$schema": "https://json-schema.org/draft/2020-12/schema", `
)

// wantVerdicts checks that a schema takes one set of arguments, and refuses another for the given fault.
func wantVerdicts(t *testing.T, schema, good, bad, fault string) {
	t.Helper()
	var r tool.Registry
	if err := r.Register(withSchema(schema)); err != nil {
		t.Errorf("%s: %v", schema, err)
		return
	}
	if _, err := r.List()[0].Validate(json.RawMessage(good)); err != nil {
		t.Errorf("%s refused %.200s: %v", schema, good, err)
	}
	if _, err := r.List()[0].Validate(json.RawMessage(bad)); err == nil || !strings.Contains(err.Error(), fault) {
		t.Errorf("%s with %.200s: got %v, want %q", schema, bad, err, fault)
	}
}

func TestNoKeywordIsSkippedInAnyDraft(t *testing.T) {
	for _, c := range []struct{ keywords, good, bad, fault string }{
		{`"items": [{"type": "integer"}], "additionalItems": false`, `[1]`, `["a", "b"]`, `"v[0]" must be of type integer`},
		{`"items": [{"type": "integer"}], "additionalItems": false`, `[1]`, `[1, 2]`, `"v"`},
		{`"prefixItems": [{"type": "integer"}], "items": false`, `[1]`, `[1, 2]`, `"v[1]" is not allowed`},
		{`"prefixItems": [{"type": "integer"}], "additionalItems": false`, `[1]`, `[1, 2]`, `"v[1]" is not allowed`},
		{`"prefixItems": [{"items": [{}], "additionalItems": {"const": 1}}]`, `[[0, 1]]`, `[[0, 2]]`, `"v[0][1]" must be 1`},
		{`"items": [{"type": "integer"}, {"$ref": "#/properties/v/items/0"}]`, `[1, 2]`, `[1, "b"]`, `"v[1]"`},
		{`"dependencies": {"a": ["b"]}`, `{"a": 1, "b": 2}`, `{"a": 1}`, `'b'`},
		{`"dependencies": {"a": {"required": ["b"]}}`, `{"c": 1}`, `{"a": 1}`, `missing parameter "v.b"`},
		{`"dependentRequired": {"a": ["b"]}`, `{"a": 1, "b": 2}`, `{"a": 1}`, `'b'`},
		{`"dependentSchemas": {"a": {"required": ["b"]}}`, `{"c": 1}`, `{"a": 1}`, `missing parameter "v.b"`},
		{`"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": false`, `{"a": 1}`, `{"b": 1}`, `"v.b" is not allowed`},
		{`"allOf": [{"items": [{}]}], "unevaluatedItems": false`, `[1]`, `[1, 2]`, `"v[1]" is not allowed`},
		{`"contains": {"const": 1}, "minContains": 2`, `[1, 1]`, `[1, 2]`, `"v"`},
		{`"contains": {"const": 1}, "maxContains": 1`, `[1, 2]`, `[1, 1]`, `"v"`},
		{`"if": {"minimum": 5}, "then": {"const": 7}, "else": {"const": 1}`, `7`, `6`, `must be 7, not 6`},
		{`"propertyNames": {"maxLength": 1}`, `{"a": 1}`, `{"ab": 1}`, `'ab'`},
		{`"oneOf": [{"minimum": 1}, {"minimum": 2}]`, `1`, `2`, `exactly one`},
		{`"not": {"const": null}`, `1`, `null`, `forbids`},
		{`"uniqueItems": true`, `[1, "1"]`, `[1, 1.0]`, `equal`},
		{`"multipleOf": 0.01`, `19.99`, `19.995`, `a multiple of 0.01`},
		{`"maximum": 123456789012345678901234567890`, `123456789012345678901234567890`, `123456789012345678901234567891`, `at most 123456789012345678901234567890`},
		{`"minimum": 1, "exclusiveMinimum": true, "maximum": 2, "exclusiveMaximum": false`, `2`, `1`, `more than 1`},
		{`"format": "email", "type": "string"`, `"no address"`, `1`, `of type string`},
		{`"required": ["a", "a"], "properties": null, "description": null`, `{"a": 1}`, `{}`, `missing parameter "v.a"`},
		{`"enum": [1, 1, {"format": null}]`, `{"format": null}`, `{}`, `one of`},
		{`"properties": {"Type": {"$id": "T", "const": 1}, "a/b ~%": {"$id": "T", "const": 1}}`, `{"Type": 1}`, `{"a/b ~%": 2}`, `must be 1`},
	} {
		for _, draft := range []string{"", draft4, draft7, draft2019, draft2020, `"$schema": "https://example.invalid/own", `} {
			wantVerdicts(t, `{`+draft+`"properties": {"v": {`+c.keywords+`}}}`, `{"v": `+c.good+`}`, `{"v": `+c.bad+`}`, c.fault)
		}
	}
}

func TestReferences(t *testing.T) {
	const nested = `"$defs": {"n": {"type": "string"}}, "properties": {"v": {"$id": "https://example.invalid/v",
		"$defs": {"n": {"type": "integer"}}, "allOf": [{"$ref": "#/$defs/n"}]}}`
	const sibling = `"definitions": {"a b/c": {"type": "integer"}}, "properties": {"v": {"$ref": "#/definitions/a%20b~1c", "maximum": 5}}`
	for _, c := range []struct{ schema, good, bad, fault string }{
		{nested, `1`, `"a"`, "of type integer"},
		{draft7 + nested, `1`, `"a"`, "of type integer"},
		{draft2019 + nested, `1`, `"a"`, "of type integer"},
		{sibling, `5`, `6`, "at most 5"},
		{draft7 + sibling, `6`, `"a"`, "of type integer"},
		{`"$defs": {"n": {"$anchor": "count", "type": "integer"}}, "properties": {"v": {"$ref": "#count"}}`, `1`, `"a"`, "of type integer"},
		{draft7 + `"definitions": {"n": {"$id": "#count", "type": "integer"}}, "properties": {"v": {"$ref": "#count"}}`, `1`, `"a"`, "of type integer"},
		{`"components": {"Type": {"items": [{"const": 1}]}}, "properties": {"v": {"$ref": "#/components/Type"}}`, `[1]`, `[2]`, "must be 1"},
		{`"properties": {"v": {"$ref": "https://json-schema.org/draft/2020-12/schema"}}`, `{"type": "string"}`, `{"minimum": "1"}`, `"v.minimum"`},
		{`"properties": {"v": {` + draft7 + `"$id": "old", "items": [{"const": 1}]}, "w": {"prefixItems": [{"$ref": "old#/items/0"}]}}`, `[1]`, `[2]`, "must be 1"},
		{`"properties": {"v": {"$ref": "list"}}, "$defs": {"own": {"$dynamicAnchor": "item", "properties": {"id": {"type": "integer"}}},
			"list": {"$id": "list", "items": {"$dynamicRef": "#item"}, "$defs": {"any": {"$dynamicAnchor": "item"}}}}`,
			`[{"id": 1}]`, `[{"id": "a"}, {"ID": "a"}]`, `unknown parameter "v[1].ID" (did you mean "id"?); parameter "v[0].id" must be of type integer`},
		{draft2019 + `"$recursiveAnchor": true, "$ref": "tree", "maxProperties": 1,
			"$defs": {"tree": {"$id": "tree", "$recursiveAnchor": true, "properties": {"v": {"$recursiveRef": "#"}}}}`, `{"a": 1}`, `{"a": 1, "b": 2}`, "maxProperties"},
	} {
		wantVerdicts(t, `{`+c.schema+`}`, `{"v": `+c.good+`}`, `{"v": `+c.bad+`}`, c.fault)
	}
}

func TestAReferenceOpensNoFile(t *testing.T) {
	const canary = `{"const": 1}`
	file := filepath.Join(t.TempDir(), "canary.json")
	if err := os.WriteFile(file, []byte(canary), 0o600); err != nil {
		t.Fatal(err)
	}
	wantVerdicts(t, `{"properties": {"v": {"$ref": "#/$defs/c"}}, "$defs": {"c": `+canary+`}}`, `{"v": 1}`, `{"v": 2}`, "must be 1")
	for _, schema := range []string{
		`{"properties": {"v": {"$ref": "file://` + file + `"}}}`,
		`{"$id": "file://` + filepath.Dir(file) + `/", "properties": {"v": {"$dynamicRef": "canary.json"}}}`,
	} {
		if err := new(tool.Registry).Register(withSchema(schema)); err == nil || !strings.Contains(err.Error(), "nothing is loaded") {
			t.Errorf("%s: got %v", schema, err)
		}
	}
}

func TestPatternsAreECMAScript(t *testing.T) {
	for _, c := range [][3]string{
		{`^(?!\.)(?!.*\.\.)[\w.]+@\w+$`, "a.b@c", "a..b@c"},
		{`(?<=\$)\d`, "$1", "1"},
		{`^(?<q>['"]).*\k<q>$`, `'a'`, `'a"`},
		{`^a$`, "a", "a\n"},
		{`^\d\w$`, "1a", "١é"},
		{`^\s$`, "\u00a0", "a"},
		{`^.$`, "😀", "\r"},
		{`^\p{Letter}\u{1F600}$`, "é😀", "1😀"},
		{`^(?=a)[a\_]\-$`, "a-", "_-"},
		{`^(?P<word>[[:alpha:]]+)$`, "ab", "a1"},
		{`^[\p{L}\_]+$`, "é_", "{"},
		{`^(?:[A-Z]{4})*$`, strings.Repeat("A", 1<<18), "AAA"},
	} {
		var quoted [3][]byte
		for i := range c {
			quoted[i], _ = json.Marshal(c[i])
		}
		wantVerdicts(t, fmt.Sprintf(`{"properties": {"v": {"pattern": %s}}}`, quoted[0]), fmt.Sprintf(`{"v": %s}`, quoted[1]), fmt.Sprintf(`{"v": %s}`, quoted[2]), "does not match")
	}
	wantVerdicts(t, `{"patternProperties": {"^(?!x)": {"const": 1}}}`, `{"x": 2}`, `{"y": 2}`, "must be 1")
}

func TestCheckingIsBounded(t *testing.T) {
	// Under "not", a match that merely failed would let the value through.
	wantVerdicts(t, `{"properties": {"v": {"not": {"pattern": "^(?=a)(a|a?b?)+\\1c$"}}}}`, `{"v": "aa!"}`, `{"v": "`+strings.Repeat("a", 200)+`!c"}`, "takes too much time")

	const next = `{"properties": {"v": {"$ref": "#"}}}`
	deep := func(n int) string { return strings.Repeat(`{"v":`, n) + "{}" + strings.Repeat("}", n) }
	wantVerdicts(t, `{"allOf": [`+next+`, `+next+`]}`, deep(8), deep(60), "too many steps")
	// Bulk beside the nesting buys no repeats, and bulk alone is none.
	bulk := `{"bulk": [{"a": 0}` + strings.Repeat(`,{"a": 0}`, 60_000) + `], "v": `
	wantVerdicts(t, `{"allOf": [`+next+`, `+next+`], "properties": {"bulk": {"items": {"$ref": "#/$defs/a"}}}, "$defs": {"a": {"type": "object"}}}`,
		bulk+deep(8)+`}`, bulk+deep(17)+`}`, "too many steps")

	many := func(n int) tool.Tool { return withSchema(`{"allOf": [true` + strings.Repeat(",true", n) + `]}`) }
	entry(t, many(1000))
	if err := new(tool.Registry).Register(many(10_000)); err == nil || !strings.Contains(err.Error(), "more than 10000 subschemas") {
		t.Errorf("got %v", err)
	}
}

func TestLongArrays(t *testing.T) {
	const schema = `{"properties": {"v": {"prefixItems": [{"const": "first"}], "items": {"type": "integer"}}}}`
	list := func(n int, item string) string { return `{"v": ["first"` + strings.Repeat(","+item, n) }
	wantVerdicts(t, schema, list(2000, "0")+`]}`, list(2000, "0")+`, "x", "y"]}`, `"v[2001]" must be of type integer, not the string "x"`)

	e := entry(t, withSchema(schema))
	allocated := func(args string) (bytes uint64, err error) {
		var before, after runtime.MemStats
		raw := json.RawMessage(args)
		runtime.ReadMemStats(&before)
		_, err = e.Validate(raw)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc, err
	}
	huge := list(4_000_000, "0") + `]}`
	if bytes, err := allocated(huge); err == nil || bytes > uint64(len(huge)) {
		t.Errorf("%d bytes of arguments took %d: %v", len(huge), bytes, err)
	}
	// The second is refused once it is parsed, so the difference is what the errors take.
	wrong, _ := allocated(list(50_000, "true") + `]}`)
	if parsed, _ := allocated(list(50_000, "true") + `]} 0`); wrong > parsed*3/2 {
		t.Errorf("parsing took %d bytes, and refusing %d", parsed, wrong)
	}
}

func TestCallsAreCheckedSideBySide(t *testing.T) {
	e := entry(t, withSchema(edit))
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			for range 50 {
				if _, err := e.Validate(json.RawMessage(`{"path": "a", "edits": [{"old": "a"}]}`)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	calls.Wait()
}

func TestALazySchemaIsStillChecked(t *testing.T) {
	for schema, code := range map[string]tool.Code{edit: tool.InvalidArguments, `{"$ref": "#/nowhere"}`: tool.Internal} {
		var r tool.Registry
		if err := r.RegisterLazily(withSchema(schema)); err != nil {
			t.Fatal(err)
		}
		_, err := r.List()[0].Validate(nil)
		wantError(t, err, code, "")
	}
}
