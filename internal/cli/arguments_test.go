package cli

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/display"
)

func TestCallArguments(t *testing.T) {
	const parameters = `{"properties": {
		"text": {"type": "string"}, "n": {"type": "integer"}, "flag": {"type": ["null", "boolean"]}, "any": true,
		"words": {"type": ["null", "array"], "items": {"type": "string"}}, "ports": {"type": "array", "items": {"type": "integer"}},
		"maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "env": {"type": "object"}}}`
	for line, want := range map[string]string{
		``:                        `{}`,
		`text=007 maybe=1`:        `{"maybe":"1","text":"007"}`,
		`text=a=b`:                `{"text":"a=b"}`,
		`text=`:                   `{"text":""}`,
		`text={"a":1}`:            `{"text":"{\"a\":1}"}`,
		`n=18446744073709551617`:  `{"n":18446744073709551617}`,
		`n=many`:                  `{"n":"many"}`,
		`flag=true any=1 other=x`: `{"any":1,"flag":true,"other":"x"}`,
		`words=1`:                 `{"words":["1"]}`,
		`words=["a","b"]`:         `{"words":["a","b"]}`,
		`ports=80 ports=443`:      `{"ports":[80,443]}`,
		`env={"A":"b"}`:           `{"env":{"A":"b"}}`,
		`{"n":9007199254740993}`:  `{"n":9007199254740993}`,
		`-`:                       `{"from":"stdin"}`,
		`n=1 n=2`:                 `n is given twice, but is not a list`,
		`text`:                    `the argument "text" is not key=value`,
		"text=caf\xe9":            `the argument "text=caf\xe9" is not UTF-8, so JSON cannot carry it`,
	} {
		got, err := callArguments(strings.Fields(line), []byte(parameters), strings.NewReader("\ufeff"+`{"from":"stdin"}`))
		if err != nil {
			got = []byte(err.Error())
		}
		if string(got) != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestEscape(t *testing.T) {
	const text = "é\x1b[2J\n\t\u009b\u202e\xff"
	if got, want := display.ForTerminal(text, "\t"), `é\x1b[2J\n`+"\t"+`\u009b\u202e\xff`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
