package yamlfile

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

type sample struct {
	Name  string            `yaml:"name"`
	Count int               `yaml:"count"`
	On    bool              `yaml:"on"`
	List  []string          `yaml:"list"`
	Inner *sample           `yaml:"inner"`
	Named map[string]sample `yaml:"named"`
	Free  any               `yaml:"free"`
	NoKey string
}

func load(text string) (s sample, err error) {
	node, err := Parse([]byte(text))
	if err == nil {
		err = Expand(node)
	}
	if err == nil {
		err = Decode(node, &s)
	}
	return s, err
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEverySavedFormReadsTheSame(t *testing.T) {
	const plain = "name: café 🧤\ncount: 3\nlist:\n  - a\n"
	const asJSON = "\t{\n\t\"name\": \"caf\\u00e9 \\ud83e\\udde4\",\n\t\"count\":3, \"list\": [\"a\"]\n}"
	want := sample{Name: "café 🧤", Count: 3, List: []string{"a"}}
	for form, text := range map[string]string{
		"plain":            plain,
		"BOM":              "\ufeff" + plain,
		"CRLF":             strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(plain, "\n", "\r"),
		"UTF-16LE":         asUTF16(binary.LittleEndian, "\ufeff"+plain),
		"UTF-16BE":         asUTF16(binary.BigEndian, "\ufeff"+plain),
		"document markers": "---\n" + plain + "---\n# nothing more\n",
		"tab on a blank":   "\t\n" + plain + "\t\n",
		"JSON":             asJSON,
		"JSON in UTF-16":   asUTF16(binary.LittleEndian, "\ufeff"+asJSON),
		"merge key":        "<<: {name: café 🧤, count: 9}\ncount: 3\nlist: [a]",
	} {
		if got, err := load(text); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", form, got, err)
		}
	}
}

func TestValues(t *testing.T) {
	t.Setenv("HOME", "/home/${me}")
	t.Setenv("NUMBER", "7")
	t.Setenv("TRICKY", "a, ${NUMBER}]\non: true")
	for text, want := range map[string]sample{
		"":                                     {},
		"# only a comment\n":                   {},
		"list:":                                {List: []string{}},
		"inner:":                               {},
		"name: 010\non: Yes":                   {Name: "010", On: true},
		"free: {a: [1]}":                       {Free: map[string]any{"a": []any{1}}},
		"inner: &x {count: 1}\nnamed: {a: *x}": {Inner: &sample{Count: 1}, Named: map[string]sample{"a": {Count: 1}}},
		`{"count": 443.0}`:                     {Count: 443},
		"list: [//src:all, /*, '// a']":        {List: []string{"//src:all", "/*", "// a"}},
		"count: ${NUMBER}":                     {Count: 7},
		"list:\n- ${TRICKY}":                   {List: []string{"a, ${NUMBER}]\non: true"}},
		"list: [~, ~/a, a/~, ~x]":              {List: []string{"/home/${me}", "/home/${me}/a", "a/~", "~x"}},
		"name: $${NUMBER} $NUMBER $":           {Name: "${NUMBER} $NUMBER $"},
		"name: ${MITTEN_UNSET:-~/x}/${NUMBER:-0}": {Name: "/home/${me}/x/7"},
	} {
		if got, err := load(text); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%q: %v\n%s", text, err, cmp.Diff(want, got))
		}
	}
}

func TestErrors(t *testing.T) {
	t.Setenv("EMPTY", "")
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	for text, want := range map[string]string{
		"name: a\ninner:\n  cuont: 1":         `line 3: inner: unknown key "cuont"; did you mean "count"?`,
		"{\n\"name\": \"a\",\n\n\"lst\": []}": `line 4: unknown key "lst"; did you mean "list"?`,
		"NoKey: x":                            "the keys here are name, count,",
		"named:\n  a: {count: 1.5}":           `line 2: named.a.count: expected a whole number, but found "1.5"`,
		"on: maybe":                           "expected true or false",
		"name:":                               "expected a single value, but found nothing",
		"- a":                                 "line 1: expected keys and their values",
		"name: a\ncount: 1\nname: b":          `line 3: the key "name" is already given on line 1`,
		"{\"on\": true,\n\"on\": false}":      `line 2: the key "on" is already given on line 1`,
		"name: a\ninner:\n\tname: b":          "line 3: YAML does not allow a tab",
		"name: a\n---\nname: b":               "line 2: a second document",
		"name: a\nlist: [*.example.com]":      "line 2: a value that starts with * needs quotes",
		"name: a\nlist: [${HOME}/a]":          "line 2: inside brackets, a value with a variable needs quotes",
		"{\n// why\n\"name\": \"a\"\n}":       "line 2: a comment starts with #",
		"// why\n{\n\"name\": \"a\"\n}":       "line 1: a comment starts with #",
		"{\n/* why */\n\"name\": \"a\"\n}":    "line 2: a comment starts with #",
		"{\"list\": [\n// why\n\"a\"\n]}":     "line 2: a comment starts with #",
		"{\"list\": [\"a\", //why\n\"b\"]}":   "line 1: a comment starts with #",
		"{\"list\": [\n\"a\" // why\n]}":      "line 2: a comment starts with #",
		"count: 1.000":                        "expected a whole number",
		"```yaml\nname: a\n```":               "line 1: this is a Markdown code fence",
		"on: no\nname:\u00a0a\ncount: 1":      "line 2: the line holds a no-break space",
		"name: a\nlist: [a":                   "not valid YAML or JSON",
		"name: “a”":                           "typographic quotes",
		"name: !secret a":                     "the tag !secret",
		"count: 1\nname: caf\xe9":             "line 2: the text is neither UTF-8 nor UTF-16",
		asUTF16(binary.LittleEndian, "on: 1"): "line 1: the text is neither UTF-8 nor UTF-16 with a byte-order mark",
		"\xff\xfea\x00b":                      "damaged UTF-16",
		"count: 1\nname: ${MITTEN_UNSET}":     "line 2: the variable MITTEN_UNSET is not set",
		"name: ${EMPTY}/":                     "or is empty",
		"name: ${HOME":                        "never closed",
		"inner: &a {inner: *a}":               "refers to itself",
		bomb:                                  "too many values",
		strings.Repeat("#", maxBytes+1):       "larger than 1MiB",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got the error %v, want one with %q", text, err, want)
		}
	}
}
