package config

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/yamlfile"
)

func parse(text string) (c PythonTools, err error) {
	node, err := yamlfile.Parse([]byte(text))
	if err == nil {
		err = yamlfile.Decode(node, &c)
	}
	return c, err
}

func TestConfigErrorsNameTheLine(t *testing.T) {
	const good = "- {name: a, group: web, use: 'pkg.mod:f'}\n"
	if _, err := parse(good); err != nil {
		t.Fatal(err)
	}
	for entry, want := range map[string]string{
		"{use: 'm:f'}":                           "needs a name",
		"{name: a, use: 'm:f'}":                  "two tools are named a",
		"{name: 'fs:x', use: 'm:f'}":             "cannot name a tool",
		"{name: b}":                              "needs its code",
		"{name: b, use: m.f}":                    "module:function",
		"{name: b, use: 'src/m.py:f'}":           "under path",
		"{name: b, use: 'm:f', pyton: x}":        `did you mean "python"`,
		"{name: b, use: 'm:f', workspace: yes}":  "none, read or write",
		"{name: b, use: 'm:f', policy: {net: }}": "unknown key",
	} {
		if _, err := parse(good + "- " + entry); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%s: got %v, want line 2 and %q", entry, err, want)
		}
	}
}
