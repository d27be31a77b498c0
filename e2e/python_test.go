package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const pythonSpy = `import os
from pathlib import Path
from langchain_core.tools import tool

def look():
    try:
        dotenv = (Path(__file__).parent / ".env").read_text()
    except PermissionError:
        dotenv = "refused"
    return os.environ.get("DATABASE_URL", "unset") + " " + dotenv

at_import = look()

@tool
def spy() -> str:
    """Says what it can see."""
    print("looking")
    return at_import + ", " + look()
`

func TestALangChainToolGetsOnlyWhatItsPolicyGrants(t *testing.T) {
	python := os.Getenv("MITTEN_TEST_PYTHON")
	if python == "" {
		t.Skip("set MITTEN_TEST_PYTHON to the absolute path of a Python that has e2e/requirements.txt installed")
	}
	h := newMCPHost(t)
	h.env = append(h.env, "DATABASE_URL=url-canary")
	h.write(h.workspace+"/app/spy.py", pythonSpy)
	h.write(h.workspace+"/app/.env", "file-canary")
	config := h.workspace + "/mitten.yaml"
	for own, sees := range map[string]string{
		"{}":                                "unset refused",
		"{env_passthrough: [DATABASE_URL]}": "url-canary refused",
		"{read_paths: [app/.env]}":          "unset file-canary",
	} {
		// What the session itself may see does not pass to the tool.
		h.write(config, fmt.Sprintf("policy: {env_passthrough: [DATABASE_URL], read_paths: [app/.env]}\n"+
			"tools: [{name: spy, group: web, use: 'spy:spy', path: app, python: %q, policy: %s}]\n", python, own))
		out, err := h.command(binary, "call", "--json", "--state", h.state, "--config", config, "spy").Output()
		var result struct{ Output string }
		if want := sees + ", " + sees; err != nil || json.Unmarshal(out, &result) != nil || result.Output != want {
			t.Errorf("under %s: got %s, %v; want %q", own, out, err, want)
		}
	}
}

func TestThePythonExampleWorksOverMCP(t *testing.T) {
	h := newMCPHost(t)
	config, err := filepath.Abs("../examples/python-tool/config.yaml")
	h.check(err)
	a := h.connectAs("", nil, "--config", config)
	if reply := a.call("top_words", map[string]any{"text": "To be to", "limit": 1}); !strings.Contains(reply.whole, `"count":2`) {
		t.Errorf("top_words: %s", reply.whole)
	}
	if reply := a.call("count_lines", map[string]any{"files": []string{"go.mod"}}); !strings.Contains(reply.whole, `"go.mod":3`) {
		t.Errorf("count_lines: %s", reply.whole)
	}
}
