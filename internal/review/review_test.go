package review

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/internal/tools/git"
	"github.com/mitten/mitten/internal/tools/process"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/internal/tools/undo"
	"github.com/mitten/mitten/internal/tools/web"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// input describes the built-in tools under a config. None of its paths exist.
func input(t *testing.T, yaml string) Input {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(file, []byte("{"+yaml+"}"), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	p, options := c.PolicyFor("/home/ann/project"), shell.Options{Allow: c.Shell.Allow, Unlisted: c.Shell.Unlisted}
	var registry tool.Registry
	for _, one := range slices.Concat(fs.Tools(), git.Tools(), undo.Tools(), process.Tools(options), web.Tools(web.Options{}), []tool.Tool{shell.Tool(options)}) {
		if err := registry.Register(one); err != nil {
			t.Fatal(err)
		}
	}
	if c.EnabledTools != nil {
		if err := registry.Restrict(c.EnabledTools...); err != nil {
			t.Fatal(err)
		}
	}
	in := Input{Config: c, Commands: shell.Allowed(options), Unmatched: registry.Unmatched(), Home: "/home/ann"}
	for _, entry := range registry.List() {
		if entry.Needs != nil {
			entry.Unavailable = entry.Needs(p)
		}
		in.Tools = append(in.Tools, Describe(entry, nil, p, c.Web))
	}
	return in
}

func run(t *testing.T, in Input) Report {
	t.Helper()
	report, err := Review(in)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func find(report Report, id, subject string) (Finding, bool) {
	for _, f := range report.Findings {
		if f.ID == id && (subject == "" || f.Subject == subject) {
			return f, true
		}
	}
	return Finding{}, false
}

func TestEachFindingFiresAndItsControlDoesNot(t *testing.T) {
	const (
		askShell = `{tool: "system:shell", action: ask}`
		askDocs  = `{tool: "fs:write_file", args: {path: "docs/**"}, action: ask}`
		secret   = `secrets: {T: {from_env: SOURCE, hosts: [api.example.com]}}`
	)
	for _, c := range []struct {
		id             string
		severity       Severity
		subject        string
		fires, control string
	}{
		{"cpu-limit-never-binds", Warning, "", "policy: {timeout: 5s, limits: {cpu_time: 10s}}", "policy: {timeout: 5s, limits: {cpu_time: 4s}}"},
		{"microvm-emulated", Warning, "microvm.accel", "isolation: microvm, microvm: {accel: tcg}", "isolation: microvm"},
		{"microvm-emulated", Warning, "microvm.accel", "isolation: microvm, microvm: {accel: tcg}", "microvm: {accel: tcg}"},
		{"few-descriptors", Warning, "", "policy: {limits: {open_files: 10}}", "policy: {limits: {open_files: 1024}}"},
		{"no-limit", Warning, "policy.timeout", "policy: {timeout: 0s}", ""},
		{"allowlist-has-interpreter", Info, "system:shell", "", "rules: [" + askShell + "]"},
		{"allowlist-has-interpreter", Warning, "system:shell", "shell: {unlisted: deny}", `enabled_tools: ["fs:*"]`},
		{"allowlist-has-interpreter", Warning, "policy.exec_paths", "policy: {exec_paths: [/usr/bin/python3.12]}", "policy: {exec_paths: [/usr/bin/cat]}"},
		{"approval-bypassable", Info, "fs:delete", "", `enabled_tools: ["fs:delete", "fs:read_file"]`},
		{"approval-bypassable", Info, "git:push", "policy: {network: [github.com]}", ""},
		{"approval-bypassable", Warning, "fs:write_file", `enabled_tools: ["fs:*"], rules: [` + askDocs + "]",
			`enabled_tools: ["fs:*"], rules: [{tool: "fs:*", args: {path: "docs/**"}, action: ask}]`},
		{"approval-bypassable", Warning, "system:shell", "rules: [" + askShell + "]", "rules: [" + askShell + `, {tool: "git:*", action: ask}]`},
		{"denial-bypassable", Warning, "http:fetch", `policy: {network: [a.example]}, rules: [{tool: "http:fetch", action: deny}]`,
			`policy: {network: [a.example]}, rules: [{tool: "http:fetch", action: deny}, ` + askShell + "]"},
		{"rule-does-not-bind-shell", Warning, "fs:write_file", "rules: [" + askDocs + "]", "rules: [" + askDocs + ", " + askShell + "]"},
		{"rule-does-not-bind-shell", Warning, "fs:delete", "rules: [{tool: fs_delete, action: deny}]", "rules: [{tool: fs_delete, action: allow}]"},
		{"rule-does-not-bind-shell", Warning, "fs:write_file", "rules: [" + askDocs + `, {writes: "src/**", action: ask}]`, "rules: [" + askDocs + `, {writes: "docs/**", action: ask}]`},
		{"rule-does-not-bind-shell", Warning, "rule 1", `rules: [{tool: "fs:*", writes: "docs/**", action: deny}]`, `rules: [{writes: "docs/**", action: deny}]`},
		{"rule-matches-nothing", Error, "", `rules: [{tool: "shel:*", writes: x, action: deny}]`, `rules: [{tool: "system:*", writes: x, action: deny}]`},
		{"rule-overridden", Warning, "rule 1", `rules: [{writes: x, action: ask}, {writes: x, action: deny}]`, `rules: [{writes: x, action: ask}, {writes: y, action: deny}]`},
		{"history-off", Warning, "history.enabled", "history: {enabled: false}", `history: {enabled: false}, enabled_tools: ["fs:read_file"]`},
		{"broad-write-path", Warning, ".claude", "policy: {write_paths: [.claude]}", "policy: {write_paths: [.claude/notes]}"},
		{"rule-matches-nothing", Error, "", `rules: [{tool: "fs:delte", action: deny}]`, `rules: [{tool: "fs:delete", action: deny}]`},
		{"rule-matches-nothing", Error, "", `rules: [{tool: "fs:delete", args: {file: x}, action: ask}]`, `rules: [{tool: "fs:delete", args: {path: x}, action: ask}]`},
		{"rule-matches-nothing", Warning, "", `rules: [{tool: "fs:delte", action: allow}]`, `rules: [{tool: "fs:delete", action: allow}]`},
		{"rule-overridden", Warning, "rule 1", `rules: [{tool: "fs:delete", action: allow}, {tool: "fs:*", action: ask}]`,
			`rules: [{tool: "fs:*", action: allow}, {tool: "fs:delete", action: ask}]`},
		{"unrestricted-network", Error, "policy.network", "policy: {network: full}", "policy: {network: [example.com]}"},
		{"unrestricted-network", Error, "", `policy: {network: ["0.0.0.0/0"]}`, `policy: {network: ["10.1.2.0/24"]}`},
		{"unrestricted-network", Warning, "", `policy: {network: ["10.0.0.0/8"]}`, `policy: {network: ["*.example.com"]}`},
		{"unrestricted-network", Warning, "", "policy: {network: localhost}", `policy: {network: ["localhost:5432"]}`},
		{"broad-write-path", Error, "/", "policy: {write_paths: [/]}", "policy: {write_paths: [/srv/out]}"},
		{"broad-write-path", Error, "..", "policy: {write_paths: [..]}", "policy: {write_paths: [../other]}"},
		{"broad-write-path", Error, "", "policy: {write_paths: [/etc/nginx]}", "policy: {write_paths: [/etcetera/out]}"},
		{"broad-write-path", Warning, "", "policy: {write_paths: [/tmp]}", "policy: {write_paths: [/tmp/out]}"},
		{"broad-write-path", Warning, "", "policy: {write_paths: [.git]}", "policy: {write_paths: [out]}"},
		{"broad-read-path", Warning, "", "policy: {flags: {allow_home: true}}", "policy: {read_paths: [/home/ann/data]}"},
		{"broad-read-path", Warning, "", "policy: {read_paths: [/home/ann/.ssh]}", "policy: {read_paths: [/home/ann/.ssh], hidden_paths: [/home/ann/.ssh]}"},
		{"secret-in-environment", Error, "", "policy: {env_passthrough: [GITHUB_TOKEN]}", "policy: {env_passthrough: [CI, TOKENIZERS_PARALLELISM, GIT_AUTHOR_NAME, SSL_KEY_FILE]}"},
		{"secret-in-environment", Error, "", `policy: {env_passthrough: ["AWS_*"]}`, `policy: {env_passthrough: ["LC_*", AWS_REGION]}`},
		{"secret-in-environment", Warning, "SOURCE", secret + ", policy: {env_passthrough: [SOURCE]}", secret},
		{"secret-host-not-allowed", Warning, "T", secret, secret + `, policy: {network: ["*.example.com"]}`},
		{"private-data-with-egress", Warning, "", "policy: {network: [example.com]}", ""},
		{"private-data-with-egress", Error, "", "policy: {network: full}", `policy: {network: full}, enabled_tools: ["http:fetch"]`},
		{"private-data-with-egress", Warning, "", `policy: {network: [example.com]}, enabled_tools: ["fs:*", "http:*"]`,
			`policy: {network: [example.com]}, enabled_tools: ["fs:*", "http:*"], rules: [{tool: "http:*", action: ask}]`},
		{"enabled-tool-unknown", Warning, "", `enabled_tools: ["fs:*", "gti:*"]`, `enabled_tools: ["fs:*", "git:*"]`},
		{"stale-accept", Warning, "", "review: {accept: [{id: few-descriptors, reason: old}]}",
			"review: {accept: [{id: few-descriptors, reason: old}]}, policy: {limits: {open_files: 10}}"},
	} {
		t.Run(c.id, func(t *testing.T) {
			report := run(t, input(t, c.fires))
			if f, _ := find(report, c.id, c.subject); f.Severity != c.severity || f.Subject == "" || f.Message == "" || f.Fix == "" {
				t.Errorf("%s gives %+v, want a whole %s", c.fires, f, c.severity)
			}
			if c.severity == Error && report.OK {
				t.Errorf("%s passes", c.fires)
			}
			if f, found := find(run(t, input(t, c.control)), c.id, c.subject); found {
				t.Errorf("the control %s gives %+v", c.control, f)
			}
		})
	}
}

func TestTheDefaultConfigGivesOnlyInfo(t *testing.T) {
	for _, f := range run(t, input(t, "")).Findings {
		if f.Severity != Info {
			t.Errorf("%+v", f)
		}
	}
}

func TestAcceptingIsBoundToTheSubject(t *testing.T) {
	const grants = "policy: {env_passthrough: [A_TOKEN, B_TOKEN]}, "
	report := run(t, input(t, grants+"review: {accept: [{id: secret-in-environment, subject: A_TOKEN, reason: a dummy}]}"))
	if f, _ := find(report, "secret-in-environment", "A_TOKEN"); report.OK || !f.Accepted || f.Reason != "a dummy" {
		t.Errorf("ok is %v, with %+v", report.OK, f)
	}
	if !run(t, input(t, grants+"review: {accept: [{id: secret-in-environment, reason: dummies}]}")).OK {
		t.Error("an entry without a subject does not accept both")
	}
}

func TestRows(t *testing.T) {
	report := run(t, input(t, `policy: {read_paths: [/data], network: [a.example], limits: {memory: 1GiB}},
		secrets: {T: {from_env: T, hosts: [a.example]}},
		rules: [{tool: "git:clone", action: deny}, {tool: "git:push", action: allow}, {tool: "fs:write_file", user: bob, args: {path: "docs/**"}, action: ask}]`))
	rows := map[string]string{}
	for _, r := range report.Tools {
		rows[r.Name] = fmt.Sprint(r.Read, r.Write, r.Reach, r.Spend, " ", r.Approval, r.Approver)
	}
	for name, want := range map[string]string{
		"fs:read_file":  "[workspace /data tmp] [] [] [2m] allow[nobody]",
		"fs:write_file": "[] [workspace tmp] [] [2m] allow[nobody asks if user is bob and path is docs/**]",
		"fs:delete":     "[] [workspace tmp] [] [2m] ask[a person]",
		"http:fetch":    "[] [] [a.example] [2m secret T] allow[nobody]",
		"git:clone":     "[] [] [] [] deny[denied]",
		"history:diff":  "[workspace /data] [] [] [2m] allow[nobody]",
		"history:undo":  "[] [workspace] [] [2m] allow[nobody]",
		"git:push":      "[workspace /data tmp system] [workspace tmp] [a.example] [2m 1GiB 4096 tasks secret T] allow[nobody]",
	} {
		if rows[name] != want {
			t.Errorf("%s:\n got %s\nwant %s", name, rows[name], want)
		}
	}
}

func TestARuleOnWritesIsNoRuleOnCalls(t *testing.T) {
	report := run(t, input(t, `rules: [{writes: "migrations/**", action: deny}, {writes: go.mod, user: bob, action: ask}]`))
	const both = "denies if it writes migrations/** asks if user is bob and it writes go.mod]"
	want := map[string]string{"fs:read_file": "[nobody]", "fs:write_file": "[nobody " + both, shellTool: "[nobody asks for git push and unlisted system programs " + both}
	for _, row := range report.Tools {
		if got := fmt.Sprint(row.Approver); want[row.Name] != "" && (got != want[row.Name] || !row.Available || row.Approval != allow) {
			t.Errorf("%+v, want %s", row, want[row.Name])
		}
	}
	for _, f := range report.Findings {
		if f.Severity != Info {
			t.Errorf("%+v", f)
		}
	}
}

func TestUnattendedShowsWhatStillAsks(t *testing.T) {
	for yaml, want := range map[string]string{
		"":                       "false [a person] [nobody asks for git push and unlisted system programs]",
		"shell: {unlisted: ask}": "false [a person] [nobody asks for git push and unlisted commands]",
		"unattended: true":       "true [nobody] [nobody asks for git push]",
		"unattended: true, history: {enabled: false}":               "true [a person] [nobody asks for git push and unlisted system programs]",
		"unattended: true, rules: [{tool: fs:delete, action: ask}]": "true [a person] [nobody asks for git push]",
	} {
		report, approvers := run(t, input(t, yaml)), map[string][]string{}
		for _, row := range report.Tools {
			approvers[row.Name] = row.Approver
		}
		if got := fmt.Sprint(report.Unattended, approvers["fs:delete"], approvers[shellTool]); got != want {
			t.Errorf("%s:\n got %s\nwant %s", yaml, got, want)
		}
	}
}

func custom(schema string, p policy.Policy) Tool {
	entry := tool.Entry{Tool: tool.Tool{Name: "mine", Parameters: json.RawMessage(schema)}, Advertised: "mine"}
	return Tool{Entry: entry, Policy: p, Setting: "tools.mine.policy", Can: Anything}
}

func TestAToolsOwnPolicyIsReviewed(t *testing.T) {
	in := input(t, "")
	in.Tools = append(in.Tools, custom("", policy.New().AllowFullNetwork()))
	report := run(t, in)
	for id, subject := range map[string]string{"unrestricted-network": "tools.mine.policy.network", "private-data-with-egress": "agent"} {
		if _, found := find(report, id, subject); !found {
			t.Errorf("no %s for %s", id, subject)
		}
	}
}

func TestSchemas(t *testing.T) {
	const (
		traversal, open = "path-pattern-admits-traversal", "open-schema"
		loose           = `{"type":"string","pattern":"^[\\w\\-/.]+$"}`
	)
	object := func(name, schema string) string {
		return `{"type":"object","additionalProperties":false,"properties":{"` + name + `":` + schema + `}}`
	}
	pattern := func(re string) string { return object("path", fmt.Sprintf(`{"type":"string","pattern":%q}`, re)) }
	withDefs := func(schema, defs string) string { return `{"$defs":` + defs + "," + schema[1:] }
	for _, c := range []struct{ schema, id, says string }{
		{object("path", loose), traversal, "matches ../../etc/passwd"},
		{object("version", loose), "", ""},
		{object("x", `{"description":"The path to read",`+loose[1:]), traversal, "parameter x:"},
		{object("jobs", `{"type":"array","items":`+object("outputFile", loose)+`}`), traversal, "jobs[].outputFile"},
		{object("paths", `{"type":"array","items":`+loose+`}`), traversal, "paths[]"},
		{object("dir", `{"anyOf":[{"type":"null"},`+loose+`]}`), traversal, "dir"},
		{withDefs(object("file", `{"$ref":"#/$defs/p"}`), `{"p":`+loose+`}`), traversal, "file"},
		{object("path", `{"not":{"pattern":"\\.\\."},`+loose[1:]), "", ""},
		{object("path", `{"allOf":[`+loose+`,{"pattern":"^[^.]*$"}]}`), "", ""},
		{pattern(`^docs/.*\.md$`), traversal, "docs/../../etc/passwd.md"},
		{pattern(`[a-z]+`), traversal, "../../etc/passwd"},
		{pattern(`^[\w.]+$`), traversal, "matches .."},
		{pattern(`^[\w-]+(/[\w-]+)*(\.\w+)?$`), "", ""},
		{pattern(`^[\w.]+\.txt$`), "", ""},

		{`{"type":"object","properties":{"a":{"type":"string"}}}`, open, "the arguments"},
		{object("options", `{"type":"object"}`), open, "options"},
		{object("value", `{}`), open, "value"},
		{object("env", `{"type":"object","additionalProperties":{"type":"string"}}`), "", ""},
		{object("never", `false`), "", ""},
		{withDefs(object("tree", `{"$ref":"#/$defs/n"}`), `{"n":`+object("next", `{"$ref":"#/$defs/n"}`)+`}`), "", ""},
	} {
		findings := run(t, Input{Config: config.Default(), Tools: []Tool{custom(c.schema, policy.ForTools("/srv/w"))}}).Findings
		if c.id == "" && len(findings) > 0 || c.id != "" && (len(findings) != 1 || findings[0].ID != c.id || !strings.Contains(findings[0].Message, c.says)) {
			t.Errorf("%s gives %+v, want %q with %q", c.schema, findings, c.id, c.says)
		}
	}
}

func TestProcessStartIsJudgedAsTheShell(t *testing.T) {
	for _, yaml := range []string{"", "shell: {unlisted: deny}", `rules: [{tool: "system:shell", action: ask}]`,
		`rules: [{tool: "system:shell", args: {command: "rm *"}, action: deny}]`} {
		report, rows := run(t, input(t, yaml)), map[string]Row{}
		for _, row := range report.Tools {
			rows[row.Name] = row
		}
		if got, want := rows["process:start"], rows[shellTool]; got.Approval != want.Approval || !slices.Equal(got.Approver, want.Approver) {
			t.Errorf("%s: approved by %v, and the shell by %v", yaml, got.Approver, want.Approver)
		}
		for _, f := range report.Findings {
			if f.Subject == "process:start" || f.Subject == shellTool && strings.Contains(f.Message, "process:") {
				t.Errorf("%s: %+v", yaml, f)
			}
		}
	}
	if _, found := find(run(t, input(t, `rules: [{tool: "process:start", action: ask}]`)), "approval-bypassable", "process:start"); !found {
		t.Error("control: the shell is a way around a rule on process:start alone")
	}
	const alone = `enabled_tools: ["process:*"]`
	if _, found := find(run(t, input(t, alone)), "allowlist-has-interpreter", ""); !found {
		t.Error("without the shell, the allowlist is not reviewed")
	}
	if report := run(t, input(t, alone+`, rules: [{tool: "system:shell", action: ask}]`)); len(report.Findings) > 0 {
		t.Errorf("without the shell, a rule on it: %+v", report.Findings)
	}
}

func TestCPUTimeIsShownWhereItBinds(t *testing.T) {
	in := input(t, `policy: {limits: {cpu_time: 4s}}, tools: [{name: function, use: "m:f"}]`)
	p := in.Config.PolicyFor("/home/ann/project")
	for _, name := range []string{"function", "folder", "server:search"} {
		in.Tools = append(in.Tools, Describe(tool.Entry{Tool: tool.Tool{Name: name}}, &scope.Confinement{Policy: p}, p, in.Config.Web))
	}
	r := &reviewer{Input: in}
	if err := r.applyRules(); err != nil {
		t.Fatal(err)
	}
	binds := map[string]bool{"system:shell": true, "folder": true, "process:start": false, "function": false, "server:search": false}
	for _, one := range in.Tools {
		if want, listed := binds[one.Name]; listed && slices.Contains(r.row(one).Spend, "4s of CPU") != want {
			t.Errorf("%s may spend %q", one.Name, r.row(one).Spend)
		}
	}
}
