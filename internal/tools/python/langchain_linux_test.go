package python

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/tool"
)

func TestLangChainToolsAndPydanticModels(t *testing.T) {
	python := os.Getenv("MITTEN_TEST_PYTHON")
	if python == "" {
		t.Skip("set MITTEN_TEST_PYTHON to the absolute path of a Python that has e2e/requirements.txt installed")
	}
	defer func(old time.Duration) { importTime = old }(importTime)
	importTime = 5 * time.Minute // seven heavy imports share a busy machine
	var entries []string
	for name := range strings.FieldsSeq("add ship legacy subclass with_id injected plain") {
		entries = append(entries, "name: "+name+", use: 'chained:"+name+"', python: "+python)
	}
	s := newSession(t).load(entries...)
	s.holds(string(s.entry("add").Parameters), `"description":"The first."`)
	s.want("add", `{"a": 9007199254740992}`, "9007199254740993")
	s.fails("add", `{"a": 1, "c": 1}`, tool.InvalidArguments)
	s.want("ship", `{"order": {"items": [{"count": 2}]}}`, `{"items":[{"count":2}]}`)
	s.fails("ship", `{"order": {"items": [{"count": 13}]}}`, tool.InvalidArguments, "unlucky")
	s.want("legacy", `{"tool_input": "a"}`, `"A"`)
	s.want("subclass", `{"text": "ab"}`, `"ba"`)
	s.want("with_id", `{}`, `"has one"`)
	s.holds(s.entry("injected").Unavailable, "state is injected")
	s.want("plain", `{"order": {"items": [{"count": 2}]}}`, "10")
	s.fails("plain", `{"order": {"items": []}, "times": 0}`, tool.InvalidArguments, "times")
	s.fails("plain", `{"order": {"items": [{"count": 13}]}}`, tool.InvalidArguments, "unlucky")
}
