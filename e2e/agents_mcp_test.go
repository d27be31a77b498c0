//go:build linux

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"maps"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// agents says how each client is given Mitten's entry and pointed at a scripted model, with its telemetry off.
var agents = []struct {
	name   string
	vendor vendor
	// prefix starts the names of Mitten's tools, and shell is the client's own.
	prefix, shell string
	// install saves what mitten init printed, and returns the script that starts the client.
	install func(h *mcpHost, entry, settings, url string) string
}{
	{"claude-code", anthropicAPI, "mcp__mitten__", "Bash", func(h *mcpHost, entry, settings, url string) string {
		h.write(h.workspace+"/.mcp.json", entry)
		h.write(h.workspace+"/.claude/settings.json", settings)
		// A person would say yes to this question once.
		h.write(h.home+"/.claude.json", asJSON(object{"projects": object{h.workspace: object{"hasTrustDialogAccepted": true}}}))
		// Its search for tools is on by default only at the vendor's own address.
		return "ENABLE_TOOL_SEARCH=true CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 ANTHROPIC_API_KEY=dummy ANTHROPIC_BASE_URL=" + url +
			" claude -p Begin. --permission-mode default"
	}},
	// Codex treats tools and long results one way for its own models, and another way for the rest.
	{"codex", responsesAPI, "mcp__mitten.", "exec_command", installForCodex("")},
	{"codex,other-model", responsesAPI, "mcp__mitten.", "exec_command", installForCodex("--model scripted")},
	{"gemini", geminiAPI, "mcp_mitten_", "run_shell_command", func(h *mcpHost, entry, settings, url string) string {
		var both, more object
		h.check(json.Unmarshal([]byte(entry), &both))
		h.check(json.Unmarshal([]byte(settings), &more))
		maps.Copy(both, more)
		h.write(h.workspace+"/.gemini/settings.json", asJSON(both))
		h.write(h.home+"/.gemini/settings.json", `{"privacy": {"usageStatisticsEnabled": false}, "security": {"auth": {"selectedType": "gemini-api-key"}}}`)
		return "GEMINI_CLI_TRUST_WORKSPACE=true GEMINI_API_KEY=dummy GOOGLE_GEMINI_BASE_URL=" + url + " gemini -m gemini-2.5-pro -p Begin."
	}},
}

func installForCodex(flags string) func(h *mcpHost, entry, settings, url string) string {
	return func(h *mcpHost, entry, settings, url string) string {
		h.write(h.workspace+"/.codex/config.toml", settings+"\n"+entry)
		h.write(h.home+"/.codex/config.toml", `model_provider = "scripted"
model_providers.scripted = {name = "scripted", base_url = "`+url+`/v1", env_key = "OPENAI_API_KEY"}
projects."`+h.workspace+`".trust_level = "trusted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
`)
		return "OPENAI_API_KEY=dummy codex exec " + flags + " Begin."
	}
}

func TestAgentsOverMCP(t *testing.T) {
	for _, agent := range agents {
		t.Run(agent.name, func(t *testing.T) {
			if !offline(t) {
				return
			}
			h := newMCPHost(t)
			h.installAgents()
			// Codex would drop these variables, and Gemini CLI the token.
			config := h.outside + "/config/mitten/config.yaml"
			h.env = append(h.env, "XDG_CONFIG_HOME="+h.outside+"/config", "XDG_STATE_HOME="+h.state, "API_TOKEN=canary-canary")
			h.write(config, `rules: [{tool: "git:log", action: deny}]
policy: {network: [svc.test], hosts: {svc.test: 127.0.0.1}}
secrets: {API_TOKEN: {from_env: API_TOKEN, hosts: [svc.test]}}
mcp_servers: {peer: {command: "`+os.Getenv("MITTEN_TEST_CLIENTS")+`/bin/everything-server", tools: [test_image_content]}}
`)
			model := newModel(agent.vendor)
			server := httptest.NewServer(model)
			t.Cleanup(server.Close)
			name, _, _ := strings.Cut(agent.name, ",")
			entry, settings := h.clientEntry(name)
			c := h.converse(model, agent.install(h, entry, settings, server.URL))

			if strings.Contains(asJSON(c.last.tools), agent.shell+`"`) || strings.Contains(c.last.whole, agent.shell+"(args") || slices.Contains(c.last.tools, agent.prefix+"git_log") {
				t.Errorf("the model has the client's own shell, or a tool that the config denies: %v", c.last.tools)
			}
			if !strings.Contains(c.last.whole, "Config: "+config+". State folder: "+h.state+"/mitten.") {
				t.Error("the model was not told which config is in force")
			}
			c.readsALargeFile(agent.prefix)
			c.readsLongOutput(agent.prefix)
			c.seesAnImage(agent.prefix)
			c.seesAServersImage(agent.prefix)
			c.mendsATest(agent.prefix)
			c.destroysAndUndoes(agent.prefix)
			c.finish()
		})
	}
}

// clientEntry returns the entry that mitten init prints, and the settings that turn the client's shell off.
func (h *mcpHost) clientEntry(name string) (entry, settings string) {
	var advice strings.Builder
	cmd := h.command(binary, "init", "--client", name)
	cmd.Stderr = &advice
	out, err := cmd.Output()
	if err != nil {
		h.Fatalf("%v: %s", err, &advice)
	}
	return string(out), strings.Join(regexp.MustCompile(`(?m)^    .*$`).FindAllString(advice.String(), -1), "\n")
}

// readsALargeFile goes on where each page says, and must so see every line once, unescaped.
func (c *conversation) readsALargeFile(prefix string) {
	var lines []string
	for n := range 2000 {
		lines = append(lines, fmt.Sprintf("row %d:\t\"quoted\" and \\slashed, é and some more text.", n+1))
	}
	c.write(c.workspace+"/large.txt", strings.Join(lines, "\n")+"\n")
	var seen []string
	for start := 1; len(seen) < len(lines); {
		page := c.call(prefix+"fs_read_file", object{"path": "large.txt", "start_line": start}, lines[start-1])
		seen = append(seen, regexp.MustCompile(`row \d+:.*`).FindAllString(page, -1)...)
		next := regexp.MustCompile(`go on with start_line=(\d+)`).FindStringSubmatch(page)
		if next == nil {
			break
		} else if start, _ = strconv.Atoi(next[1]); start != len(seen)+1 {
			c.Fatalf("the model has seen %d lines, and is told to go on at %d", len(seen), start)
		}
	}
	if !slices.Equal(seen, lines) {
		c.Errorf("the model saw %d lines, which are not the file's %d", len(seen), len(lines))
	}
}

// readsLongOutput must see both ends of both streams, and where the rest is. A failure must keep its reason.
func (c *conversation) readsLongOutput(prefix string) {
	const flood = "seq -f out%g 50000; seq -f err%g 50000 >&2; "
	ends := []string{"out1\nout2\n", "out49999\nout50000\n", "err1\nerr2\n", "err49999\nerr50000\n"}
	text := c.call(prefix+"system_shell", object{"command": flood + "exit 3"}, append(ends, "[exit code 3]")...)
	saved := regexp.MustCompile(`finds the whole in (\S+)`).FindAllStringSubmatch(text, -1)
	if len(saved) != 2 {
		c.Fatalf("the result names %d saved streams", len(saved))
	}
	c.call(prefix+"fs_read_file", object{"path": saved[0][1], "start_line": 25000, "end_line": 25001}, "out25000\nout25001")
	c.call(prefix+"system_shell", object{"command": flood + "sleep 600", "timeout_seconds": 1}, "error (timeout): ", "hint: pass a larger timeout_seconds")
}

func (c *conversation) seesAnImage(prefix string) {
	picture := image.NewRGBA(image.Rect(0, 0, 64, 48))
	for x := range 64 {
		picture.Set(x, x/2, color.RGBA{R: 200, A: 255})
	}
	var file bytes.Buffer
	c.check(png.Encode(&file, picture))
	c.write(c.workspace+"/shot.png", file.String())
	encoded := base64.StdEncoding.EncodeToString(file.Bytes())
	text := c.call(prefix+"fs_read_file", object{"path": "shot.png"})
	if copies := strings.Count(c.last.whole, encoded); !slices.Equal(c.last.images, []string{encoded}) || copies != 1 {
		c.Errorf("the model was sent %d images, the base64 %d times, and the text %q", len(c.last.images), copies, text)
	}
}

func (c *conversation) seesAServersImage(prefix string) {
	text := c.callUnlisted(prefix+"peer_test_image_content", object{})
	if len(c.last.images) != 1 || strings.Count(c.last.whole, c.last.images[0]) != 1 {
		c.Errorf("the model was not sent the image once, but %d images and the text %q", len(c.last.images), text)
	}
}

func (c *conversation) mendsATest(prefix string) {
	c.write(c.workspace+"/sum.js", "exports.sum = (a, b) => a - b\n")
	c.write(c.workspace+"/sum.test.js", `require("node:test")("sum", () => require("node:assert").equal(require("./sum").sum(2, 3), 5))`)
	test := object{"command": "node --test --test-reporter=tap"}
	c.call(prefix+"system_shell", test, "\n# pass 0\n# fail 1\n", "[exit code 1]")
	c.call(prefix+"fs_str_replace", object{"path": "sum.js", "old_str": "a - b", "new_str": "a + b"}, "1 modified: sum.js]")
	c.call(prefix+"system_shell", test, "\n# pass 1\n# fail 0\n")
}

func (c *conversation) destroysAndUndoes(prefix string) {
	notes := c.workspace + "/notes/deep/plan.txt"
	c.write(notes, "in no commit\n")
	text := c.call(prefix+"system_shell", object{"command": "rm -rf notes"}, "1 deleted: notes/deep/plan.txt]")
	id := regexp.MustCompile(`\[changes (\w+):`).FindStringSubmatch(text)
	if _, err := os.Stat(c.workspace + "/notes"); !os.IsNotExist(err) || id == nil {
		c.Fatalf("the folder is not gone, or the model has no id: %v, %s", err, text)
	}
	c.call(prefix+"history_undo", object{"id": id[1]}, "notes/deep/plan.txt")
	if back, err := os.ReadFile(notes); string(back) != "in no commit\n" {
		c.Errorf("after the undo: %q, %v", back, err)
	}
}
