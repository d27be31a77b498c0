package tool_test

import (
	"context"
	"encoding/json"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func withSchema(schema string) tool.Tool {
	t := named("t")
	t.Parameters = json.RawMessage(schema)
	return t
}

func entry(t testing.TB, definition tool.Tool) tool.Entry {
	t.Helper()
	var r tool.Registry
	if err := r.Register(definition); err != nil {
		t.Fatal(err)
	}
	return r.List()[0]
}

const edit = `{"type": "object", "additionalProperties": false, "required": ["path"], "properties": {
	"path": {"type": "string", "minLength": 1},
	"line": {"type": "integer", "minimum": 1},
	"mode": {"enum": ["text", "base64"]},
	"env": {"type": "object", "additionalProperties": {"type": "string"}},
	"edits": {"type": "array", "items": {"$ref": "#/$defs/edit"}}},
	"$defs": {"edit": {"type": "object", "required": ["old"], "properties": {"old": {"type": "string", "pattern": "^a"}}}}}`

func TestValidate(t *testing.T) {
	number := func(keywords string) string { return `{"properties": {"n": {"anyOf": [{` + keywords + `}]}}}` }
	const union = `{"anyOf": [{"properties": {"path": {"const": "ok"}}, "required": ["path"]}, {"required": ["url"]}]}`
	for _, c := range []struct{ schema, args, fault string }{
		{edit, `{"path": "a", "line": 3.0, "env": {"PATH": "x", "path": "y"}, "edits": [{"old": "a"}]}`, ""},
		{edit, ``, `missing parameter "path"`},
		{edit, `{}`, `path (string, required)`},
		{edit, `{"pth": "a"}`, `unknown parameter "pth" (did you mean "path"?); missing parameter "path"`},
		{edit, `{"path": 7}`, `parameter "path" must be of type string, not 7`},
		{edit, `{"path": "a", "line": "3"}`, `"line" must be of type integer, not the string "3"`},
		{edit, `{"path": "a", "line": 0}`, `"line" must be at least 1, not 0`},
		{edit, `{"path": "a", "line": 9007199254740993.5}`, `"line" must be of type integer`},
		{edit, `{"path": "a", "mode": "hex"}`, `"mode" must be one of ["text","base64"]`},
		{edit, `{"path": "a", "env": {"A": 1}}`, `"env.A" must be of type string`},
		{edit, `{"path": "a", "edits": [{"old": "a"}, {}]}`, `missing parameter "edits[1].old"`},
		{edit, `{"path": "a", "edits": [{"old": "b"}]}`, `parameter "edits[0].old": pattern`},
		{edit, `{"path": ""}`, `parameter "path": minLength`},

		{edit, `[]`, "must be a JSON object, not an array"},
		{edit, `{"path": "a`, "cut off"},
		{edit, `{"path": "a"`, "cut off"},
		{edit, "{\n\"path\": \"a\",\n}", "line 3 is not valid JSON: remove the comma before the }"},
		{edit, "{\"path\": \"a\",\n// why\n\"line\": 1}", "line 2 is not valid JSON: remove the comment"},
		{edit, "```json\n{}\n```", "line 1 is not valid JSON: remove the Markdown code fence"},
		{edit, `{"line": NaN}`, "line 1 is not valid JSON: invalid character 'N'"},
		{edit, `{"path": "a"} {}`, "more text follows"},
		{edit, "{\"path\": \"\xff\"}", "not UTF-8"},
		{edit, `{"path": "a", "line": 1e999999999}`, "out of range"},
		{edit, `{"path": "a", "line": 1e-999999999}`, "out of range"},
		{`{}`, `{"a": ` + strings.Repeat("[", 60) + strings.Repeat("]", 60) + `}`, ""},
		{`{}`, `{"a": ` + strings.Repeat("[", 70) + strings.Repeat("]", 70) + `}`, "nested more than"},
		{`{}`, `{"a": "` + strings.Repeat("x", tool.MaxArguments) + `"}`, "32 MiB"},
		{``, `null`, ""},
		{``, `{"a": 1}`, "takes no parameters"},

		// Each of these would give a Go handler a value that was never checked.
		{edit, `{"path": "a", "p\u0061th": "b"}`, `"path" is given twice`},
		{edit, `{"path": "a", "edits": [{"old": "a", "OLD": "b"}]}`, `unknown parameter "edits[0].OLD"`},
		{`{"properties": {"task": {"const": 1}}}`, `{"ta\u017f\u212a": 2}`, `did you mean "task"`},
		{union, `{"path": "ok", "Path": "other"}`, `did you mean "path"`},
		{union, `{"url": "u"}`, ""},
		{union, `{"path": "no"}`, "none of the allowed forms"},

		{`{"patternProperties": {"^x": {}}, "additionalProperties": false}`, `{"x1": 1}`, ""},
		{`{"patternProperties": {"^x": {}}, "additionalProperties": false}`, `{"y": 1}`, `"y"`},
		{`{"properties": {"next": {"$ref": "#"}}, "additionalProperties": false}`, `{"next": {"nxt": {}}}`, `"next.nxt"`},
		{`{"$schema": "http://json-schema.org/draft-07/schema", "required": ["a"]}`, `{"a": 1}`, ""},

		{number(`"type": "integer"`), `{"n": 123456789012345678901234567890}`, ""},
		{number(`"const": 9007199254740993`), `{"n": 9007199254740993}`, ""},
		{number(`"const": 9007199254740993`), `{"n": 9007199254740992}`, `"n"`},
		{number(`"enum": [18446744073709551615]`), `{"n": 18446744073709551615}`, ""},
		{number(`"enum": [18446744073709551615]`), `{"n": 18446744073709551614}`, `"n"`},
		{number(`"maximum": 9007199254740993`), `{"n": 9007199254740993}`, ""},
		{number(`"maximum": 9007199254740993`), `{"n": 9007199254740994}`, `"n"`},
		{number(`"maximum": 9223372036854775807`), `{"n": 9223372036854775807}`, ""},
		{number(`"maximum": 9223372036854775807`), `{"n": 9223372036854775808}`, `"n"`},
		{number(`"exclusiveMinimum": -9007199254740995`), `{"n": -9007199254740994}`, ""},
		{number(`"exclusiveMinimum": -9007199254740995`), `{"n": -9007199254740995}`, `"n"`},
		{`{"properties": {"n": {"multipleOf": 2}}}`, `{"n": 9007199254740993}`, "a multiple of 2"},
	} {
		got, err := entry(t, withSchema(c.schema)).Validate(json.RawMessage(c.args))
		if c.fault != "" {
			wantError(t, err, tool.InvalidArguments, c.fault)
		} else if err != nil || string(got) != c.args && string(got) != "{}" {
			t.Errorf("%.80s against %.80s: got %.80s, %v", c.args, c.schema, got, err)
		}
	}
}

func TestErrorsAboutHugeValuesStayShort(t *testing.T) {
	huge := strings.Repeat("z", 1<<20)
	for _, args := range []string{`{"path": "a", "line": "` + huge + `"}`, `{"` + huge + `": 1}`, `{"path": "a", "edits": [{"old": "` + huge + `"}]}`} {
		if _, err := entry(t, withSchema(edit)).Validate(json.RawMessage(args)); err == nil || len(err.Error()) > 1000 {
			t.Errorf("got %.1200v", err)
		}
	}
}

func TestUnsoundSchemasAreRefused(t *testing.T) {
	remote := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a $ref was fetched") }))
	defer remote.Close()
	for schema, want := range map[string]string{
		`{"properties": {"a": {"$ref": "` + remote.URL + `"}}}`: "nothing is loaded",
		`{"$ref": "#/$defs/missing"}`:                           "does not point",
		`{"$ref": "#"}`:                                         "back to itself",
		`{"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}}`:  "back to itself",
		`{"AllOf": [{"$ref": "#"}]}`:                            "write allOf",
		`{"properties": {"a": {"maximum": "1.5"}}}`:             `"properties.a.maximum" must be of type number, not the string "1.5"`,
		`{"properties": {"a": {"required": true}}}`:             `"properties.a.required" must be of type array, not true`,
		`{"properties": {"a": "string"}}`:                       `"properties.a" must be of type boolean or object`,
		`{"properties": {"a": {"maxLength": "9"}}}`:             `"properties.a.maxLength" must be of type integer`,
		`{"properties": {"a": {"type": "str"}}}`:                `"str" is not a type`,
		`{"type":"object","type":"string"}`:                     "given twice",
		`{"type": "string"}`:                                    "must describe an object",
		`{"properties": {"a": {"pattern": "("}}}`:               "pattern",
	} {
		if err := new(tool.Registry).Register(withSchema(schema)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", schema, err, want)
		}
	}
}

func TestNewDerivesAClosedSchema(t *testing.T) {
	type input struct {
		Path  string   `json:"path" jsonschema:"the file"`
		Lines []int    `json:"lines,omitempty"`
		Limit *float64 `json:"limit,omitempty"`
	}
	got := tool.New("t", "", func(context.Context, input) (bool, error) { return true, nil }).Parameters
	const want = `{"type":"object","properties":{"path":{"type":"string","description":"the file"},` +
		`"lines":{"type":"array","items":{"type":"integer"}},"limit":{"type":"number"}},"required":["path"],"additionalProperties":false}`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTypedHandlersGetExactNumbers(t *testing.T) {
	type input struct {
		ID  int64    `json:"id"`
		Big *big.Int `json:"big,omitempty"`
		Any any      `json:"any,omitempty"`
	}
	e := entry(t, tool.New("t", "", func(_ context.Context, in input) (input, error) { return in, nil }))
	const large = `{"id":9007199254740993,"big":123456789012345678901234567890,"any":9007199254740995}`
	for args, want := range map[string]string{large: large, `{"id":3.0}`: `{"id":3}`, `{"id":1e3}`: `{"id":1000}`} {
		if _, err := e.Validate(json.RawMessage(args)); err != nil {
			t.Error(err)
		}
		out, err := e.Run(t.Context(), json.RawMessage(args))
		if got, _ := json.Marshal(out); err != nil || string(got) != want {
			t.Errorf("%s arrived as %s, %v", args, got, err)
		}
	}
	_, err := e.Run(t.Context(), json.RawMessage(`{"id":9223372036854775808}`))
	wantError(t, err, tool.InvalidArguments, `parameter "id"`)
}

func FuzzValidate(f *testing.F) {
	for _, seed := range []string{`{"path": "a", "line": 1e2}`, `{"path": "a", "edits": [{"old": "a"}]}`, `{"path": "", "Path": "b"}`} {
		f.Add(seed)
	}
	e := entry(f, withSchema(edit))
	f.Fuzz(func(t *testing.T, args string) {
		valid, err := e.Validate(json.RawMessage(args))
		if err != nil {
			return
		}
		var in struct {
			Path  string
			Edits []struct{ Old string }
		}
		if err := json.Unmarshal(valid, &in); err != nil || in.Path == "" {
			t.Fatalf("passed, but decodes to %+v, %v", in, err)
		}
		for _, edit := range in.Edits {
			if !strings.HasPrefix(edit.Old, "a") {
				t.Fatalf("the handler would see %q", edit.Old)
			}
		}
	})
}
