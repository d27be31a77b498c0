package config

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/permit/guardrail"
	"github.com/mitten/mitten/internal/permit/rules"
)

func TestOversightKeys(t *testing.T) {
	c := load(t, `
rules: [{tool: "git:push", user: bob, args: {force: true}, action: deny, reason: never}]
guardrail: {command: [./check, ./list, --strict], timeout: 3s}
approvals: {expiry: 1d12h}
audit: {max_age: 90d, max_records: 500}
review: {accept: [{id: open-schema, subject: x, reason: ours}]}`)
	dir := filepath.Dir(c.Path)
	if diff := cmp.Diff([]any{
		[]rules.Rule{{Tool: "git:push", User: "bob", Args: map[string]string{"force": "true"}, Action: "deny", Reason: "never"}},
		guardrail.Config{Command: []string{"./check", "./list", "--strict"}, Timeout: 3 * time.Second, Dir: dir},
		Approvals{36 * time.Hour}, Audit{90 * 24 * time.Hour, 500}, Review{[]Acceptance{{"open-schema", "x", "ours"}}},
	}, []any{c.Rules, c.Guardrail, c.Approvals, c.Audit, c.Review}); diff != "" {
		t.Error(diff)
	}
	if p := Protected(new(hostfs.Reader), c); !slices.Contains(p, dir+"/check") || !slices.Contains(p, dir+"/list") || slices.Contains(p, dir+"/--strict") {
		t.Errorf("protects %q", p)
	}
}

func TestOversightErrorsGiveTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"rules:\n- {tool: a, action: ask}\n- tool: b\n  action: block": `line 4: rule 2: action: "block" is not`,
		"rules:\n- action: deny":                               "line 2: rule 1: tool: name a tool",
		"rules:\n- {tool: a, action: ask, args: {path: 'a['}}": "line 2: rule 1: args: path:",
		"\nguardrail: {}":                                      "line 2: guardrail: give exactly one",
		"guardrail: {url: example.com}":                        "line 1: guardrail: url must be",
		"approvals:\n  expiry: 15":                             "line 2: approvals.expiry:",
		"audit:\n  max_age: -1d":                               "line 2: audit.max_age:",
		"audit:\n  max_records: 0":                             "line 2: audit.max_records:",
		"review:\n  accept:\n  - id: a":                        "line 3: review.accept: give a reason",
	} {
		if _, err := Load(write(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
