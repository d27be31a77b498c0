package modelapi

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

var schemas = map[string]string{
	`{}`: `{"properties":{},"type":"object"}`,
	`{"properties":{"a":{"pattern":"^(?!x)"},"b":{"pattern":"^x"}}}`:                                                                `{"a":{"description":"It must match ^(?!x)"},"b":{"pattern":"^x"}}`,
	`{"properties":{"a":{"$id":"a","$defs":{"n":{"type":"null"}},"$ref":"#/$defs/n"}}}`:                                             `{"a":{"$defs":{"n":{"type":"null"}},"$ref":"#/properties/a/$defs/n"}}`,
	`{"$ref":"#top","$defs":{"a/b":{"$dynamicAnchor":"top","properties":{"next":{"$dynamicRef":"#top"}}}}}`:                         `"properties":{"next":{"$ref":"#/$defs/a~1b"}},"type":"object"}`,
	`{"properties":{"default":{"$ref":"n"},"enum":{"$id":"n","const":{"$ref":"n"}}}}`:                                               `{"default":{"$ref":"#/properties/enum"},"enum":{"const":{"$ref":"n"}}}`,
	`{"$schema":"http://json-schema.org/draft-07/schema#","properties":{"pair":{"type":"array","items":[{"type":"string"},true]}}}`: `{"properties":{"pair":{"items":{},"prefixItems":[{"type":"string"},{}],"type":"array"}},"type":"object"}`,
	`{"anyOf":[{"properties":{"a":true},"required":["a"]},{"properties":{"b":{"type":["array","null"]}},"required":["b"]}]}`:        `{"properties":{"a":{},"b":{"items":{},"type":["array","null"]}},"type":"object"}`,
	`{"properties":{"items":{"maximum":9007199254740993,"default":{"$id":1}}},"required":["items","unlisted"]}`:                     `{"properties":{"items":{"default":{"$id":1},"maximum":9007199254740993}},"required":["items"],"type":"object"}`,
}

func registered(parameters string) ([]tool.Entry, error) {
	var r tool.Registry
	err := r.Register(tool.Tool{Name: "db:a.b", Parameters: json.RawMessage(parameters), Unavailable: "it is only defined"})
	return r.List(), err
}

func TestSchemasTakeAFormThatVendorsAccept(t *testing.T) {
	for written, want := range schemas {
		entries, err := registered(written)
		if err != nil {
			t.Fatal(err)
		}
		for _, v := range vendors {
			if got := string(v.Define(entries)); !strings.Contains(got, want) || !strings.Contains(got, `"name":"db_a_b_`) {
				t.Errorf("%s\n got %s\nwant %s", v.Name, got, want)
			}
			if got := v.Define(nil); string(got) != "[]" {
				t.Errorf("%s without tools: %s", v.Name, got)
			}
		}
	}
}

func TestAParameterThatAnthropicCannotNameIsDescribed(t *testing.T) {
	entries, err := registered(`{"properties":{"$top":{"type":"integer"}},"required":["$top"],"additionalProperties":false}`)
	const want = `the required parameter \"$top\": {\"type\":\"integer\"}","input_schema":{"properties":{},"type":"object"}`
	if got := string(anthropicVendor.Define(entries)); err != nil || !strings.Contains(got, want) {
		t.Errorf("%s, %v", got, err)
	}
}

func FuzzDefine(f *testing.F) {
	for written := range schemas {
		f.Add(written)
	}
	f.Fuzz(func(t *testing.T, written string) {
		entries, err := registered(written)
		if err != nil {
			return
		}
		schema := definition(entries[0], "schema", plainName)["schema"].(object)
		if schema["type"] != "object" || schema["anyOf"] != nil || !json.Valid(encode(schema)) {
			t.Fatalf("%s", encode(schema))
		}
	})
}
