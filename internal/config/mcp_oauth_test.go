package config

import (
	"strings"
	"testing"
)

func TestOAuthIsChecked(t *testing.T) {
	const remote = `"url": "https://mcp.example.com", "oauth": `
	for entry, want := range map[string]string{
		remote + `{"client_id": "a", "client_secret": "$secret(S)", "scopes": ["a"], "redirect_url": "http://localhost:8765/back"}`: "",

		`"command": "x", "oauth": {"client_id": "a"}`:                "oauth goes with url",
		remote + `{"scopes": []}, "headers": {"authorization": "x"}`: "Authorization header",
		remote + `{"client_id": "a", "client_secret": "typed-in"}`:   "$secret(NAME)",
		remote + `{"client_secret": "$secret(S)"}`:                   "beside a client_id",
		remote + `{"scopes": ["read write"]}`:                        "one scope in each entry",
		remote + `{"redirect_url": "http://example.com:8765/back"}`:  "on the loopback",
		remote + `{"redirect_url": "http://127.0.0.1/back"}`:         "have a port",
	} {
		_, err := parseServers(`{"s": {` + entry + `}}`)
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "typed-in")) {
			t.Errorf("%s gave %v, want %q", entry, err, want)
		}
	}
}
