package rules

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func set(t *testing.T, list ...Rule) *Set {
	t.Helper()
	s, err := Compile(list)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// both gives the actions that result when one pattern is made to deny, and to allow.
func both(t *testing.T, name, pattern string, c Call) string {
	t.Helper()
	var got []string
	for _, action := range []string{Deny, Allow} {
		got = append(got, set(t, Rule{Tool: "*", Args: map[string]string{name: pattern}, Action: action}).Decide(c).Action)
	}
	return strings.TrimSpace(strings.Join(got, " "))
}

const matches = "deny allow"

func TestStrongestRuleWins(t *testing.T) {
	s := set(t,
		Rule{Tool: "*", Action: Allow},
		Rule{Tool: "fs_*", Action: Ask},
		Rule{Tool: "fs:delete", User: "{bob,ci-*}", Action: Deny, Reason: "no"},
		Rule{Tool: "fs:write_file", Args: map[string]string{"path": "docs/**"}, Action: Deny},
		Rule{Tool: "fs:delete", Action: Allow})
	for _, c := range []struct {
		tool, user, args string
		want             Decision
	}{
		{"server:a/b", "bob", `{}`, Decision{Allow, "rule 1 (*)", ""}},
		{"fs:delete", "ada", `{}`, Decision{Ask, "rule 2 (fs_*)", ""}},
		{"fs:delete", "ci-7", `{}`, Decision{Deny, "rule 3 (fs:delete for {bob,ci-*})", "no"}},
		{"fs:write_file", "", `{"path":"docs/a"}`, Decision{Deny, "rule 4 (fs:write_file path=docs/**)", ""}},
	} {
		if got := s.Decide(Call{Tool: c.tool, User: c.user, Workspace: "/w", Args: json.RawMessage(c.args)}); got != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
		if _, always := s.AlwaysDenies(c.tool, c.user); always != (c.user == "ci-7") {
			t.Errorf("%+v: AlwaysDenies is %v", c, always)
		}
		if got := s.NeedsPaths(c.tool); got != (c.tool == "fs:write_file") {
			t.Errorf("%+v: NeedsPaths is %v", c, got)
		}
	}
	var empty *Set
	if _, always := empty.AlwaysDenies("a", ""); always || empty.Decide(Call{}) != (Decision{}) || empty.NeedsPaths("a") || empty.Check(nil) != nil {
		t.Error("a nil Set decides something")
	}
}

func TestPaths(t *testing.T) {
	for _, c := range [][3]string{
		{"docs/**", "/w[1]/docs/a/b", matches},
		{"docs/**", "/w[1]/docs", matches},
		{"./docs/", "/w[1]/docs/a", matches},
		{"docs/**", "/w[1]/docs-old/a", ""},
		{"docs/**", "/other/docs/a", ""},
		{"docs/*", "/w[1]/docs/a/b", ""},
		{"docs/**", "/w[1]/link/a /w[1]/docs/a", Deny},
		{"docs/**", "/w[1]/docs/link /w[1]/src/a", Deny},
		{"{docs/api,src}/*.md", "/w[1]/docs/api/a.md", matches},
		{"{docs/api,src}/*.md", "/w[1]/docs/", Deny},
		{"a/b/**", "/w[1]/", Deny},
		{"a/b/**", "/w[1]/a/", Deny},
		{"a/b/**", "/w[1]/a", ""},
		{"a/b/**", "/w[1]/c/", ""},
		{"a/b/**", "/w[1]/a/b/", matches},
		{"**/*.pem", "/w[1]/a/k.pem", matches},
		{"**/*.pem", "/srv/k.pem", Deny},
		{"**/*.pem", "/w[1]/a.txt", ""},
		{"/srv/**", "/srv/a\nb", matches},
		{"../data/**", "/data/a", matches},
		{".", "/w[1]", matches},
	} {
		call := Call{Tool: "t", Workspace: "/w[1]", Paths: map[string][]string{"path": strings.Split(c[1], " ")}}
		if got := both(t, "path", c[0], call); got != c[2] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}

func TestLinksInWorkspaceAndPattern(t *testing.T) {
	top, _ := filepath.EvalSymlinks(t.TempDir())
	for _, err := range []error{os.MkdirAll(top+"/real/site", 0o755), os.Symlink("real", top+"/link"), os.Symlink("site", top+"/real/docs")} {
		if err != nil {
			t.Fatal(err)
		}
	}
	call := Call{Tool: "t", Workspace: top + "/link", Paths: map[string][]string{"path": {top + "/link/site/a", top + "/real/site/a"}}}
	for pattern, want := range map[string]string{
		"site/**": matches, top + "/link/site/*": matches, top + "/real/site/*": matches, "docs/**": Deny, "src/**": "",
	} {
		if got := both(t, "path", pattern, call); got != want {
			t.Errorf("%s: got %q, want %q", pattern, got, want)
		}
	}
}

func TestValues(t *testing.T) {
	for _, c := range [][4]string{
		{"v", "*DROP*", `"a/b\nDROP x"`, matches},
		{"v", "a.c", `"abc"`, ""},
		{"v", `a\*`, `"ab"`, ""},
		{"v", "{a,b{c,d}} {}", `"bd {}"`, matches},
		{"v", "10", `1e1`, matches},
		{"v", "1.50", `1.5`, matches},
		{"v", "9007199254740993", `9007199254740992`, ""},
		{"v", "true", `true`, matches},
		{"v", "true", `null`, ""},
		{"v", "false", `null`, matches},
		{"v", "a*", `["ab", "ac"]`, matches},
		{"v", "a*", `["ab", "c"]`, Deny},
		{"v", "CI=*", `{"CI": "1", "X": "2"}`, Deny},
		{"file", "docs/*", `"docs/a"`, matches},
		{"file", "docs/*", `"src/../docs/a"`, Deny},
		{"file", "docs/*", `"docs/../a"`, Deny},
		{"url", "https://Example.com/*", `"HTTPS://u:p@EXAMPLE.com.:0443"`, matches},
		{"url", "https://example.com/*", `"https://ｅxample.com/a"`, matches},
		{"url", "https://example.com", `"https://example.com/a?b"`, matches},
		{"url", "https://example.com/*", `"https://example.com:8443/"`, Deny},
		{"url", "https://example.com/*", `"https://example.com@other.test/"`, ""},
		{"url", "https://*.example.com/*", `"https://a.example.com/"`, matches},
		{"url", "https://*.example.com/*", `"https://other.test/.example.com/"`, Deny},
		{"url", "https://example.com/a/*", `"https://example.com/a/%2e%2e/b"`, Deny},
		{"url", "https://example.com/a/*", `"https://example.com/b/../%61/c"`, Deny},
		{"url", "https://example.com/a", `"https://example.com/a?b"`, Deny},
		{"url", "http://[::1]:*/*", `"http://[0::1]:81/"`, matches},
		{"url", "*example.com*", `"https://EXAMPLE.com/"`, matches},
	} {
		call := Call{Tool: "t", Workspace: "/w", Args: json.RawMessage(`{"` + c[0] + `":` + c[2] + `}`)}
		if got := both(t, c[0], c[1], call); got != c[3] {
			t.Errorf("%q: got %q", c, got)
		}
	}
	for args, want := range map[string]string{`{"method":"post"}`: matches, `{"body":"x"}`: matches, `{}`: ""} {
		if got := both(t, "method", "{POST,PUT}", Call{Tool: "http:fetch", Args: json.RawMessage(args)}); got != want {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}

func TestCommands(t *testing.T) {
	for _, c := range [][3]string{
		{"ok*", `"ok a"`, matches},
		{"ok*", `"other"`, ""},
		{"ok *", `"ok"`, matches},
		{"ok*", `"ok; other"`, Deny},
		{"ok*", `"ok\nother"`, Deny},
		{"ok*", `"ok $(other)"`, Deny},
		{"ok*", `"ok; $x"`, Deny},
		{"ok*", `"ok", "env": {"PATH": "."}`, Deny},
		{"ok*", `"ok", "args": ["; other"]`, matches},
		{"ok run*", `"/usr/bin/ok", "args": ["run"]`, matches},
		{"/usr/bin/ok run*", `"ok run"`, matches},
		{"ok run*", `"'ok'   \"run\""`, matches},
		{"ok run*", `"./ok run"`, Deny},
		{"ok run*", `"bash", "args": ["-c", "timeout 5 ok run"]`, Deny},
		{"ok run*", `"ok $verb"`, Ask},
		{"ok run*", `"ok list $x"`, ""},
		{"ok run*", `"$x run"`, Ask},
		{"ok run*", `"bash", "stdin": "ok run"`, Ask},
		{"{cd,ok} *", `"cd a && ok b"`, matches},
		{"cd a && ok", `"cd a && ok"`, matches},
		{"bash build.sh*", `"bash build.sh all"`, matches},
		{"./bin/*", `"./bin/../other"`, Deny},
		{"*", `"$x"`, matches},
	} {
		if got := both(t, "command", c[0], Call{Tool: "system:shell", Args: json.RawMessage(`{"command":` + c[1] + `}`)}); got != c[2] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}

func TestCheck(t *testing.T) {
	tools := []tool.Entry{{Tool: tool.Tool{Name: "fs:read_file", Parameters: json.RawMessage(`{"properties":{"path":{}}}`)}}}
	got := set(t,
		Rule{Tool: "fs_*", Args: map[string]string{"path": "a"}, Action: Deny},
		Rule{Tool: "fs:raed_file", Action: Deny},
		Rule{Tool: "fs:*", Args: map[string]string{"paths": "a"}, Action: Deny}).Check(tools)
	if len(got) != 2 || !strings.HasSuffix(got[0], "did you mean fs:read_file?") || !strings.HasSuffix(got[1], "did you mean path?") {
		t.Errorf("got %q", got)
	}
}

func TestEveryRuleThatAsksIsAQuestion(t *testing.T) {
	s := set(t,
		Rule{Tool: "system:shell", Args: map[string]string{"command": "echo *"}, Action: Ask},
		Rule{Tool: "system:shell", Args: map[string]string{"command": "terraform apply*"}, Action: Deny})
	got := s.Questions(Call{Tool: "system:shell", Args: json.RawMessage(`{"command": "echo a; terraform $verb"}`)})
	if len(got) != 2 || got[0].Each || !got[1].Each {
		t.Errorf("got %+v", got)
	}
}

func TestAPushCannotLeaveOutWhatARuleNames(t *testing.T) {
	for _, c := range []struct{ name, pattern, args, want string }{
		{"remote", "origin", `{"remote": "origin"}`, matches},
		{"remote", "origin", `{"remote": "fork"}`, ""},
		{"remote", "origin", `{}`, Ask},
		{"branch", "main", `{"branch": ""}`, Ask},
		{"branch", "main", `{"tag": "v1"}`, ""},
		{"remote_branch", "main", `{"branch": "main"}`, Ask},
	} {
		if got := both(t, c.name, c.pattern, Call{Tool: "git:push", Args: json.RawMessage(c.args)}); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestARuleSeesThroughALauncher(t *testing.T) {
	s := set(t, Rule{Tool: "system:shell", Args: map[string]string{"command": "terraform apply*"}, Action: Deny})
	for command, want := range map[string]string{
		"strace -f /usr/bin/terraform apply": Ask, "flock lock -c 'terraform apply'": Ask, "strace -f terraform plan": "", "echo terraform apply": "",
	} {
		args, _ := json.Marshal(map[string]string{"command": command})
		if got := s.Decide(Call{Tool: "system:shell", Args: args}).Action; got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
