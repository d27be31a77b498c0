package mitten_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

func TestRulesAndServersCanBeSetFromGo(t *testing.T) {
	script, err := os.ReadFile("internal/tools/mcp/testdata/server.py")
	own, parseErr := mitten.ParseToolPolicy("timeout: 20s")
	server := t.TempDir() + "/server.py"
	if err = errors.Join(err, parseErr, os.WriteFile(server, script, 0o644)); err != nil {
		t.Fatal(err)
	}
	c := mitten.DefaultConfig()
	c.Rules = []mitten.Rule{{Tool: "s:count", Action: "allow"}, {Tool: "fs:list_dir", Action: "deny", Reason: "set from Go"}}
	c.MCPServers = map[string]mitten.MCPServer{"s": {Command: "python3", Args: []string{server}, Policy: own}}
	_, session := open(t, mitten.WithConfig(c))
	if r := session.Call(t.Context(), "s:count", nil); !r.OK {
		t.Errorf("the server gives %s", r.Text())
	}
	if r := session.Call(t.Context(), "fs:list_dir", nil); r.OK || r.Error.Code != tool.Denied || !strings.Contains(r.Text(), "set from Go") {
		t.Errorf("the rule gives %s", r.Text())
	}
}

func TestAConfigFromGoIsCheckedLikeAFile(t *testing.T) {
	for want, c := range map[string]*mitten.Config{
		"":                  {},
		`workspace: "raed"`: {Workspace: "raed"},
		`isolation: "vm"`:   {Isolation: "vm"},
		`"block"`:           {Rules: []mitten.Rule{{Tool: "fs:*", Action: "block"}}},
		"needs its code":    {Tools: mitten.PythonTools{{Name: "f"}}},
		"mcp_servers.s":     {MCPServers: map[string]mitten.MCPServer{"s": {}}},
	} {
		rt, err := mitten.New(mitten.WithConfig(c), mitten.WithState(t.TempDir()))
		if err == nil {
			_ = rt.Close()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := mitten.ParseToolPolicy("networks: full"); err == nil || !strings.Contains(err.Error(), `did you mean "network"`) {
		t.Errorf("a misspelt policy gives %v", err)
	}
}

func TestAToolIsNotJudgedByItsDescription(t *testing.T) {
	rt, session := open(t)
	builtin, err := session.Tool(t.Context(), "http:fetch")
	if err != nil || builtin.Unavailable == "" {
		t.Fatalf("control: %q, %v", builtin.Unavailable, err)
	}
	err = rt.Tools().Replace(tool.New(builtin.Name, builtin.Description, func(context.Context, struct{}) (string, error) { return "own", nil }))
	if r := session.Call(t.Context(), builtin.Name, nil); err != nil || !r.OK {
		t.Errorf("got %s, %v", r.Text(), err)
	}
}
