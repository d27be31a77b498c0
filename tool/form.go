package tool

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// typeNames are in the order in which messages list them.
var typeNames = []string{"null", "boolean", "number", "integer", "string", "array", "object"}

// forms says what each keyword may hold, in any of the drafts. The definitions
// have the drafts' own names, since schemas refer to them.
var forms = [][2]string{
	{"not if then else contains additionalItems unevaluatedItems additionalProperties unevaluatedProperties propertyNames contentSchema", `{"$ref": "#"}`},
	{"allOf anyOf oneOf prefixItems", `{"$ref": "#/definitions/schemaArray"}`},
	{"properties patternProperties dependentSchemas definitions $defs", `{"type": "object", "additionalProperties": {"$ref": "#"}}`},
	{"items", `{"if": {"type": "array"}, "then": {"$ref": "#/definitions/schemaArray"}, "else": {"$ref": "#"}}`},
	{"dependencies", `{"type": "object", "additionalProperties": {"if": {"type": "array"}, "then": {"$ref": "#/definitions/stringArray"}, "else": {"$ref": "#"}}}`},
	{"dependentRequired", `{"type": "object", "additionalProperties": {"$ref": "#/definitions/stringArray"}}`},
	{"required", `{"$ref": "#/definitions/stringArray"}`},
	{"type", `{"if": {"type": "array"}, "then": {"minItems": 1, "items": {"$ref": "#/definitions/simpleTypes"}}, "else": {"$ref": "#/definitions/simpleTypes"}}`},
	{"minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties", `{"$ref": "#/definitions/nonNegativeInteger"}`},
	{"minimum maximum exclusiveMinimum exclusiveMaximum", `{"type": "number"}`},
	{"multipleOf", `{"type": "number", "exclusiveMinimum": 0}`},
	{"enum examples", `{"type": "array"}`},
	{"uniqueItems readOnly writeOnly $recursiveAnchor", `{"type": "boolean"}`},
	{"$id $ref $dynamicRef $recursiveRef $comment pattern format title description contentEncoding contentMediaType", `{"type": "string"}`},
	{"$anchor $dynamicAnchor", `{"type": "string", "minLength": 1}`},
	{"const default", `true`},
}

const formDefinitions = `{"type": ["boolean", "object"], "properties": {}, "definitions": {
	"schemaArray": {"type": "array", "minItems": 1, "items": {"$ref": "#"}},
	"stringArray": {"type": "array", "items": {"type": "string"}},
	"nonNegativeInteger": {"type": "integer", "minimum": 0},
	"simpleTypes": {"enum": ["null", "boolean", "number", "integer", "string", "array", "object"]}}}`

var form struct {
	sync.Once
	*compiler
}

// schemaForm is the schema of schemas.
func schemaForm() *compiler {
	form.Do(func() {
		parsed, _, _ := parse([]byte(formDefinitions)) // a constant
		document := parsed.(map[string]any)
		document["$schema"] = ownForm
		for _, f := range forms {
			value, _, _ := parse([]byte(f[1]))
			for key := range strings.FieldsSeq(f[0]) {
				document["properties"].(map[string]any)[key] = value
			}
		}
		form.compiler = compileSound(document)
	})
	return form.compiler
}

// namesDraft reports whether a URL is that of a draft's own schema, which [schemaForm] stands for.
func namesDraft(at *url.URL) bool {
	draft, ok := strings.CutSuffix(at.Path, "/schema")
	return ok && at.Host == "json-schema.org" && slices.Contains([]string{"", "/draft-04", "/draft-06", "/draft-07", "/draft/2019-09", "/draft/2020-12"}, draft)
}

// checkForm says which keywords of a schema hold the wrong kind of value.
func checkForm(document any) error {
	c := newChecker(maxValues)
	found, err := c.guard(func() []fault { return c.apply(schemaForm().root, document, nil, maxWorded) })
	if err == nil && len(found) > 0 {
		err = errors.New(word(found, "the keyword", ""))
	}
	return err
}
