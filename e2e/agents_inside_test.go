//go:build linux

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestAgentsInside follows the recipes of docs/agents.md, with a scripted model in place of each vendor's host.
func TestAgentsInside(t *testing.T) {
	plain := func(command string) object { return object{"command": command} }
	inJavaScript := func(command string) object {
		return object{"input": "text((await tools.exec_command(" + asJSON(object{"cmd": command}) + ")).output)"}
	}
	for _, agent := range []struct {
		name, heading string
		vendor        vendor
		// key is the variable with the API key, and address the one that redirects the client, if the recipe does not.
		key, address string
		// shell is the client's own tool, and args gives it a command line.
		shell string
		args  func(command string) object
	}{
		{"claude", "Claude Code", anthropicAPI, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "Bash", plain},
		{"codex", "Codex", responsesAPI, "OPENAI_API_KEY", "", "functions.exec", inJavaScript},
		{"gemini", "Gemini CLI", geminiAPI, "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "run_shell_command", plain},
	} {
		t.Run(agent.name, func(t *testing.T) {
			if !offline(t) {
				return
			}
			h := newNetworkHost(t)
			h.installAgents()
			model := newModel(agent.vendor)
			url := h.serve("svc.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost && !slices.Contains([]string{credential(r), r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key")}, h.token) {
					t.Errorf("%s came without the real key", r.URL)
				}
				model.ServeHTTP(w, r)
			})).url
			config, script := h.recipe(agent.heading, h.allowed[0])
			more := "policy:\n  hosts: {svc.test: 127.0.0.1}\n"
			if h.env = append(h.env, agent.key+"="+h.token); agent.address != "" {
				h.env, more = append(h.env, agent.address+"="+url), more+"  env_passthrough: ["+agent.address+"]\n"
			}
			h.write(h.home+"/.config/mitten/"+agent.name+".yaml", strings.Replace(config, "policy:\n", more, 1))
			h.write(h.home+"/diary.txt", "canary-at-home")
			h.write(h.workspace+"/notes/plan.txt", "in no commit\n")
			before := h.git("status", "--porcelain", "--ignored")

			c := h.converse(model, script)
			run := func(command string, want ...string) string {
				return c.call(agent.shell, agent.args(command), want...)
			}
			// Reversed, since redaction would otherwise hide a key that had got in.
			run(`cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep ^`+agent.key+`= | sort -u | rev`, "_nettim=")
			key := []byte(h.token)
			slices.Reverse(key)
			if strings.Contains(c.last.whole, string(key)) {
				t.Error("the agent could read its key")
			}
			run("cat notes/plan.txt "+h.home+"/diary.txt; true", "in no commit", "diary.txt: No such file")
			run("sed -i 's/a - b/a + b/' sum.go && echo new > made.txt && rm -r notes .git && echo wrecked | rev", "dekcerw")
			c.finish()
			if _, err := os.Stat(h.workspace + "/.git"); !os.IsNotExist(err) {
				t.Fatalf("the agent's work did not reach the project: %v", err)
			}

			var record struct {
				Tool, Outcome string
				Reached       []string `json:"hosts_reached"`
				Refused       []string `json:"hosts_refused"`
			}
			trail, err := h.command(binary, "audit", "--json", "--search", "Make the tests pass").Output()
			h.check(err)
			h.check(json.Unmarshal(trail, &record))
			if record.Tool != "run" || record.Outcome != "ok" || !slices.Equal(record.Reached, h.allowed) || len(record.Refused) > 0 {
				t.Errorf("the audit record: %s", trail)
			}
			if out, err := h.command(binary, "undo").CombinedOutput(); err != nil {
				t.Fatalf("undo: %v\n%s", err, out)
			}
			plan, _ := os.ReadFile(h.workspace + "/notes/plan.txt")
			if after := h.git("status", "--porcelain", "--ignored"); after != before || string(plan) != "in no commit\n" {
				t.Errorf("after the undo, the plan is %q, and git says:\n%s", plan, after)
			}
		})
	}
}

// recipe returns the config and the commands under a heading of docs/agents.md, with host in place of the vendor's.
func (h *mcpHost) recipe(heading, host string) (config, script string) {
	page, err := os.ReadFile("../docs/agents.md")
	h.check(err)
	found := regexp.MustCompile("(?s)## " + heading + "\n\n```yaml\n(.*?network: \\[(.*?)\\].*?)```\n\n```sh\n(.*?)```").FindStringSubmatch(string(page))
	if found == nil {
		h.Fatalf("there is no recipe for %s", heading)
	}
	return strings.ReplaceAll(found[1], found[2], `"`+host+`"`), strings.ReplaceAll(found[3], found[2], host)
}
