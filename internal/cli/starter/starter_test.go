package starter_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/cli/starter"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/yamlfile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// imported returns the config for a client's file, once it has loaded, and its servers as expanded JSON.
func imported(t *testing.T, path string) (text, servers string) {
	t.Helper()
	text, err := starter.Import(path)
	check(t, err)
	if _, err := config.Load(save(t, "config.yaml", text)); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	root, err := yamlfile.Parse([]byte(text))
	check(t, err)
	check(t, yamlfile.Expand(root))
	var file struct {
		Servers map[string]any `yaml:"mcp_servers"`
	}
	check(t, root.Decode(&file))
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	check(t, encoder.Encode(file.Servers))
	return text, strings.TrimSpace(out.String())
}

func TestStarterLoadsWithAndWithoutItsExamples(t *testing.T) {
	all := regexp.MustCompile(`(?m)^( *)# (\w+:|  )`).ReplaceAllString(starter.Config(), "$1$2")
	var keys map[string]any
	if check(t, yaml.Unmarshal([]byte(all), &keys)); len(keys) != 7 {
		t.Fatalf("the examples were not uncommented:\n%s", all)
	}
	for _, text := range []string{starter.Config(), all} {
		_, err := config.Load(save(t, "config.yaml", text))
		check(t, err)
	}
}

func TestImportReadsEveryFormat(t *testing.T) {
	for _, pair := range []string{"HOME=/home/ada", "PWD=/start", "MODE=", "API_KEY=", "REGION=eu", "SEARCH_KEY=k1", "REMOTE_TOKEN=k2", "ISSUES_TOKEN=k3"} {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	const notes = `{"notes":{"args":["--root","data"],"command":"notes-server",`
	for file, want := range map[string]struct {
		servers string
		says    []string
	}{
		"claude.json": {
			`{"boxed":{"env":{"API_KEY":""},"image":"image"},"files":{"args":["-y","files-server@1.2.0","/srv/notes","/home/ada/docs"],"command":"npx"},` +
				`"files-2":{"args":["."],"command":"/srv/app/bin/files"},"gemini":{"tools":["find"],"url":"https://a.example.com/mcp"},` +
				`"issues":{"args":["--api-key",""],"command":"issues-server","env":{"ISSUES_TOKEN":"k3","MODE":"fast","PORT":"8080"}},` +
				`"windsurf":{"headers":{"Authorization":"Bearer "},"url":"https://b.example.com/mcp"}}`,
			[]string{
				"npm registry", `read_paths: ["/srv/notes", "~/docs"]`, "SSE is not supported", "paused: it is disabled",
				"Mitten itself", `"autoApprove"`, `"numStartups"`, `{tool: "gemini:drop", action: deny}`, "$secret(NAME)", "workspace: read",
			},
		},
		"vscode.json": {
			`{"My-Search":{"args":["search-server==1.0","/start/index","${PATTERN}"],"command":"uvx","env":{"REGION":"eu","SEARCH_KEY":"k1"}}}`,
			[]string{"Python package index", `"envFile"`, `Was named "My Search"`},
		},
		"codex.toml": {
			`{"db":{"args":["postgresql://me:@db.example.com:5432/app","${literal}","~"],"command":"db-server","env":{"REGION":"eu"},"start_timeout":"20s"},` +
				`"remote":{"headers":{"Authorization":"Bearer k2"},"url":"https://mcp.example.com/mcp?api_key=&team=a"}}`,
			[]string{`network: ["db.example.com:5432"]`, `"model"`, "paused: it is disabled"},
		},
		"loom.toml":        {servers: notes + `"cwd":"/srv/notes","env":{"LEVEL":"info"},"protocol_version":"2025-06-18"}}`},
		"loom-array.json":  {servers: notes + `"env":{"LEVEL":"info"}}}`},
		"loom-object.json": {servers: notes + `"env":{"LEVEL":"info"}}}`},
	} {
		data, err := os.ReadFile("testdata/" + file)
		check(t, err)
		windows := "\ufeff" + strings.ReplaceAll(string(data), "\n", "\r\n")
		var wide []byte
		for _, unit := range utf16.Encode([]rune(windows)) {
			wide = append(wide, byte(unit), byte(unit>>8))
		}
		for _, saved := range []string{string(data), windows, string(wide)} {
			text, servers := imported(t, save(t, "servers", saved))
			if servers != want.servers || strings.Contains(text, "canary") {
				t.Errorf("%s gave %s from\n%s", file, servers, text)
			}
			for _, phrase := range want.says {
				if !strings.Contains(text, phrase) {
					t.Errorf("%s: no %q in\n%s", file, phrase, text)
				}
			}
		}
	}
}

func TestImportFindsServersInSettings(t *testing.T) {
	for _, text := range []string{
		`{"mcp": {"servers": {"a": {"command": "x"}}}}`,
		`{"mcp.servers": {"a": {"command": "x"}}} // the end`,
		`{"mcp": {"allowed": ["a"]}, "mcpServers": {"a": {"command": "x", "args": null, "env": {"B": null}}}}`,
		`{"projects": {"/p": {"disabledMcpServers": ["b"], "mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}}}}}`,
	} {
		if _, got := imported(t, save(t, "settings.json", text)); got != `{"a":{"command":"x"}}` {
			t.Errorf("%s gave %s", text, got)
		}
	}
	path := save(t, ".vscode/mcp.json", `{"servers": {"a": {"command": "x y", "cwd": "${workspaceFolder}"}}}`)
	if _, got := imported(t, path); got != `{"a":{"args":["y"],"command":"x","cwd":"`+filepath.Dir(filepath.Dir(path))+`"}}` {
		t.Errorf("got %s", got)
	}
}

func TestImportKeepsPlainValues(t *testing.T) {
	const fields = `{"args":["~","a~b","$X","$${X}","${","${OWN}","no","1e3","a\nb: c # d","--no-auth","/srv/x","@scope/server-k8s-v2-filesystem@1.0"],` +
		`"command":"x","env":{"AUTH_MODE":"oauth","KEY_FILE":"/etc/k","MAX_TOKENS":"4096","OWN":"1","null":""}}`
	if text, got := imported(t, save(t, "a.json", `{"a":`+fields+`}`)); got != `{"a":`+fields+`}` {
		t.Errorf("got %s from\n%s", got, text)
	}
}

func TestImportCopiesNoCredential(t *testing.T) {
	for _, fields := range []string{
		`"command": "x", "env": {"githubToken": "canary"}`,
		`"command": "x", "env": {"DB_PASS": "${USER}:canary-canary"}`,
		`"command": "x", "env": {"A": "${API_TOKEN:-canary}"}`,
		`"command": "x", "env": {"A": "ghp_canarycanary"}`,
		`"command": "x", "env": {"A": "canary4b7Kq9Zx2Lm8Rt5W"}`,
		`"command": "x", "env": {"A": "Server=db;Password=canary;"}`,
		`"command": "x", "args": ["--token=canary", "--password", "-canary"]`,
		`"command": "x", "args": ["--header", "Authorization: Bearer canary"]`,
		`"command": "x", "args": ["--config", "{\"apiKey\": \"a canary\"}"]`,
		`"command": "x", "args": ["redis://:can@ry/canary@db"]`,
		`"command": "sh", "args": ["-c", "x --api-key canary"]`,
		`"command": "x --token canary", "disabled": true, "unknown": "canary"`,
		`"url": "https://example.com/s/canary4b7Kq9Zx2Lm8Rt5W/mcp?a=b&key=canary"`,
		`"url": "https://example.com/mcp", "headers": {"X-Anything": "canary"}`,
	} {
		text, _ := imported(t, save(t, "a.json", `{"mcpServers": {"a": {`+fields+`}}}`))
		if strings.Contains(text, "canary") || !strings.Contains(text, "looked like a credential") {
			t.Errorf("%s gave\n%s", fields, text)
		}
	}
}

func TestImportGivesEachCredentialItsOwnVariable(t *testing.T) {
	t.Setenv("API_KEY", "for a")
	_, got := imported(t, save(t, "a.json", `{"a": {"command": "x", "env": {"API_KEY": "1"}}, "b": {"command": "x", "env": {"API_KEY": "2"}}}`))
	if strings.Count(got, "for a") != 1 {
		t.Errorf("got %s", got)
	}
}

func TestImportTurnsOffWhatWouldNotLoad(t *testing.T) {
	for _, fields := range []string{
		`"command": "x", "url": "https://example.com"`, `"url": "${env:ADDRESS}"`, `"url": "ws://example.com"`,
		`"command": "x", "protocol_version": "1.0"`, `"command": "x", "env": {"A": "$secret(A)"}`,
	} {
		text, got := imported(t, save(t, "a.json", `{"servers": {"a": {`+fields+`}, "b": {"command": "x"}}}`))
		if got != `{"b":{"command":"x"}}` || !strings.Contains(text, "Skipped a: ") {
			t.Errorf("%s gave\n%s", fields, text)
		}
	}
}

func TestImportRefusesWhatItCannotRead(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                                         "is empty",
		`{"theme": "dark"}`:                           "holds no MCP server",
		"{\n\"a\": canary}":                           "line 2, column 6: not valid JSON",
		"[mcp.a]\nb = canary":                         "line 2, column 5: not valid TOML",
		"{“servers”: {}}":                             "typographic quotes",
		"{\"a\": {},\n\"a\": {}}":                     `line 2: the key "a" is given twice`,
		`[{"command": "x"}]`:                          "server 1 of the file has no name",
		`{"servers": {"a": {}}}`:                      "neither a command nor a url",
		`{"a": {"command": "x", "args": "canary"}}`:   "a list of strings",
		`{"a": {"command": "x", "disabled": "true"}}`: "true or false",
		"{\"a\": \"\xe9\"}":                           "save it as UTF-8",
		strings.Repeat("[{", 60_000):                  "too large",
		strings.Repeat(" ", 17<<20):                   "too large",
	} {
		_, err := starter.Import(save(t, "servers", text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%.50q: got %v, want %q", text, err, want)
		}
	}
}

func TestImportReadsCodexsTablesForToolsAndVariables(t *testing.T) {
	t.Setenv("A", "1")
	t.Setenv("B", "2")
	t.Setenv("C", "3")
	text, servers := imported(t, save(t, "config.toml", `
[mcp_servers.x]
command = "x"
enabled_tools = ["drop", "find", "off"]
env_vars = ["A", {name = "B", source = "local"}, {name = "C", source = "remote"}]
[mcp_servers.x.tools.drop]
approval_mode = "prompt"
[mcp_servers.x.tools.find]
approval_mode = "approve"
output_token_limit = 100
[mcp_servers.x.tools.off]
enabled = false

[mcp_servers.y]
command = "y"
default_tools_approval_mode = "writes"
tools.any.approval_mode = "auto"
`))
	if want := `{"x":{"command":"x","env":{"A":"1","B":"2","C":"3"},"tools":["drop","find","off"]},"y":{"command":"y"}}`; servers != want {
		t.Errorf("got %s from\n%s", servers, text)
	}
	for _, phrase := range []string{
		"rules:\n  - {tool: \"x:off\", action: deny}\n  - {tool: \"x:drop\", action: ask}\n  - {tool: \"y:*\", action: ask}\n\n",
		`"tools.find.output_token_limit"`, `"C" from a remote`,
	} {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in\n%s", phrase, text)
		}
	}
	for _, wrong := range []string{`env_vars = [{source = "local"}]`, `tools.a = 1`, `tools.a.enabled = "no"`} {
		if _, err := starter.Import(save(t, "config.toml", "[mcp_servers.x]\ncommand = 'x'\n"+wrong)); err == nil || !strings.Contains(err.Error(), "wrong type") {
			t.Errorf("%s: got %v", wrong, err)
		}
	}
}
