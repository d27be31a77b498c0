package mitten_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten"
)

// factor stands for any system program that is not on the list.
func TestAutoAsksOnlyAboutUnlistedSystemPrograms(t *testing.T) {
	auto, ask := newAgent(t, ""), newAgent(t, "shell: {unlisted: ask}")
	auto.do("system:shell", object{"command": `mkdir -p bin .venv/bin && printf '#!/bin/sh\necho own\n' >bin/own && chmod +x bin/own &&
		cp bin/own /tmp/built && cp bin/own .venv/bin/factor && echo "PATH=$PWD/.venv/bin:$PATH" >.venv/bin/activate`})
	for _, call := range []object{
		{"command": "bin/own"}, {"command": "cd bin && ./own"}, {"command": auto.session.Workspace() + "/bin/own"}, {"command": "/tmp/built"},
		{"command": "bash bin/own"}, {"command": "source bin/own"}, {"command": "cat bin/own | sh"},
		{"command": `export PATH="$PWD/bin:$PATH"; own`}, {"command": "source .venv/bin/activate && factor"},
		{"command": "factor", "args": []string{}, "env": object{"PATH": ".venv/bin:/usr/bin"}},
		{"command": `p=bin/own; $p`}, {"command": `eval "$(echo echo own)"`}, {"command": "not-installed --version || echo own"},
	} {
		if got := auto.do("system:shell", call); got.Stdout != "own\n" {
			t.Errorf("%v: %+v", call, got)
		}
		if got := outcomeOf(ask.try("system:shell", call)); got != "approval_required" {
			t.Errorf("control: %v under ask: %s", call, got)
		}
	}
	var many strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&many, "missing%d;", i)
	}
	for _, command := range []string{
		"factor 4", "/usr/bin/factor 4", "/usr/bin/../bin/factor 4", "bin/own | xargs factor", `PATH="$PATH:bin" factor 4`, "source bin/own; factor 4",
		"/usr/local/sbin/factor; factor 4", "git push", "bash bin/own && git push", many.String(),
	} {
		if got := outcomeOf(auto.try("system:shell", object{"command": command})); got != "approval_required" {
			t.Errorf("%.80s: %s", command, got)
		}
	}
	newAgent(t, "shell: {allow: [factor]}").do("system:shell", object{"command": "factor 4"})
}

func TestUnattendedAsksNobody(t *testing.T) {
	const rules = `
runtime_tools: true
rules:
  - {tool: system:shell, args: {command: "id*"}, action: ask}
  - {tool: system:shell, args: {command: "sleep*"}, action: deny}
  - {writes: "kept/**", action: ask}
`
	const ok, waits = "ok", "approval_required"
	calls := []struct {
		tool                 string
		args                 object
		want, withoutHistory string
	}{
		{"system:shell", object{"command": "factor 4"}, ok, waits},
		{"process:start", object{"command": "factor 4"}, ok, waits},
		{"fs:delete", object{"path": "draft"}, ok, waits},
		{"fs:delete", object{"path": "kept/a"}, waits, waits},
		{"fs:write_file", object{"path": ".mcp.json", "content": "{}"}, waits, waits},
		{"system:shell", object{"command": "factor 4; git push"}, waits, waits},
		{"system:shell", object{"command": "factor 4; id"}, waits, waits},
		{"system:shell", object{"command": "factor 4; sleep 1"}, "denied", "denied"},
		{"network:request", object{"hosts": []string{"example.com"}, "reason": "a test"}, waits, waits},
		{"test:ask", object{}, waits, waits},
	}
	start := func(t *testing.T, config string, options ...mitten.Option) (agent, *int) {
		dir, asked := t.TempDir(), new(int)
		for _, name := range []string{"draft", "kept/a"} {
			file := filepath.Join(dir, name)
			if os.MkdirAll(filepath.Dir(file), 0o755) != nil || os.WriteFile(file, []byte("text"), 0o644) != nil {
				t.Fatal("cannot write", file)
			}
		}
		rt, err := mitten.New(append(options, load(t, t.TempDir(), config+rules), mitten.WithState(t.TempDir()))...)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = rt.Close() })
		if err := rt.Tools().Register(new(asker).tool("1")); err != nil {
			t.Fatal(err)
		}
		session, err := rt.Open(t.Context(), dir, mitten.WithApprover(func(context.Context, mitten.ApprovalRequest) (mitten.Answer, error) {
			*asked++
			return mitten.Answer{}, nil
		}))
		if err != nil {
			t.Fatal(err)
		}
		return agent{t, session}, asked
	}

	attended, control := start(t, "")
	byOption, first := start(t, "", mitten.WithUnattended())
	byConfig, second := start(t, "unattended: true\nshell: {unlisted: ask}")
	noHistory, third := start(t, "unattended: true\nhistory: {enabled: false}")
	for _, c := range calls {
		attended.try(c.tool, c.args)
		for a, want := range map[agent]string{byOption: c.want, byConfig: c.want, noHistory: c.withoutHistory} {
			if r := a.try(c.tool, c.args); outcomeOf(r) != want || want == waits && r.Error.ApprovalID == "" {
				t.Errorf("%s %v: %s, want %s", c.tool, c.args, r.Text(), want)
			}
		}
	}
	if asked := *first + *second + *third; asked != 0 || *control != len(calls)-1 {
		t.Errorf("a person was asked %d times unattended, and %d times attended", asked, *control)
	}

	byOption.do("history:undo", object{})
	byOption.do("fs:read_file", object{"path": "draft"})
	id := byOption.try("system:shell", object{"command": "id"}).Error.ApprovalID
	if err := byOption.session.Settle(t.Context(), id, mitten.Answer{Approve: true}); err != nil {
		t.Fatal(err)
	}
	byOption.do("system:shell", object{"command": "id"})

	denying, _ := start(t, "unattended: true\nshell: {unlisted: deny}")
	if got := outcomeOf(denying.try("system:shell", object{"command": "factor 4"})); got != "denied" {
		t.Errorf("under deny: %s", got)
	}
}
