package config

import (
	"strings"
	"testing"
)

func TestServersFromTheEnvironment(t *testing.T) {
	for _, text := range []string{
		`{"a": {"command": "new"}}`, `{"a": {"name": "a", "command": "new"}}`,
		`[{"name": "a", "command": "new", "args": null}]`, `{"mcpServers": {"a": {"command": "new"}}}`,
	} {
		t.Setenv(serversVariable, text)
		c := Default()
		c.MCPServers = map[string]MCPServer{"a": {Command: "old"}, "b": {Command: "kept"}}
		if err := c.AddServersFromEnv(); err != nil || c.MCPServers["a"].Command != "new" || c.MCPServers["b"].Command != "kept" {
			t.Errorf("%s gave %v, %v", text, c.MCPServers, err)
		}
	}
}

func TestFaultyServersAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`files`:              "expected JSON",
		`[{"command": "x"}]`: "no name",
		`[{"name": "a", "command": "x"}, {"name": "a", "command": "y"}]`: "two servers",
		`{"a": {}}`: "either command",
		`{"a": {"command": "x", "url": "https://a.test"}}`:    "either command",
		`{"a": {"command": "x", "arg": []}}`:                  `did you mean "args"`,
		`{"a": {"command": "x", "headers": {"A": "b"}}}`:      "go with url",
		`{"a": {"command": "x", "protocol_version": "1"}}`:    "2025-06-18",
		`{"a": {"command": "x", "start_timeout": 30}}`:        "with a unit",
		`{"a": {"command": "x", "tools": ["["]}}`:             "not a glob",
		`{"a": {"command": "x", "args": ["$secret(A)"]}}`:     "env and headers only",
		`{"a": {"command": "x", "env": {"A": "$secret(A"}}}`:  "$secret(NAME)",
		`{"a": {"url": "a.test/mcp"}}`:                        "whole URL",
		`{"a": {"url": "https://a.test", "env": {"A": "b"}}}`: "go with command",
	} {
		if _, err := parseServers(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}
