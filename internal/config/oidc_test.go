package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOIDCIsChecked(t *testing.T) {
	const good = `serve: {url: "https://m.example.com", oidc: {issuer: "https://login.example.com", client_id: m, admins: {users: [ada]}}}`
	for _, c := range []struct{ old, changed, want string }{
		{"", "", ""},
		{"https://login.example.com", "http://127.0.0.1:5556/dex", ""},
		{"https://login", "http://login", "with https"},
		{"https://login", "https://a:typed-in@login", "address alone"},
		{`url: "https://m.example.com", `, "", "serve.url"},
		{"client_id: m, ", "", "client_id"},
		{"admins: {users: [ada]}", "admins: {}", "nobody could sign in"},
		{"[ada]", `["*@example.com"]`, "no patterns"},
		{"admins:", `approvers: {groups: [""]}, admins:`, "no patterns"},
		{"admins:", "client_secret: typed-in, admins:", "client_secret_env"},
		{"admins:", "client_secret_env: typed-in, admins:", "variable's name"},
		{"admins:", "scopes: [email groups], admins:", "one scope"},
		{"admins:", "lifetime: 24h, admins:", ""},
		{"admins:", "lifetime: 25h, admins:", "at most 24h"},
		{"admins:", `accounts: {"1": bot, 248289761001: kim}, admins:`, ""},
		{"admins:", "accounts: {a: bot, b: bot}, admins:", "two people"},
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(strings.Replace(good, c.old, c.changed, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(path)
		if (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "typed-in")) {
			t.Errorf("%q gave %v, want %q", c.changed, err, c.want)
		}
	}
}
