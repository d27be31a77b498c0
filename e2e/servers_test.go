//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// realServers returns the folder in which scripts/test installed the published servers.
func realServers(t *testing.T) string {
	folder := os.Getenv("MITTEN_TEST_SERVERS")
	if folder == "" {
		t.Skip("MITTEN_TEST_SERVERS is not set; scripts/test installs the real MCP servers and sets it")
	}
	return folder
}

// withRealServer writes a config whose one server is called real, and returns
// the flags that use it. It asks about no call, so that the sandbox alone decides.
func (h *mcpHost) withRealServer(server map[string]any) []string {
	server["start_timeout"] = "2m" // some install themselves first
	config, err := json.Marshal(map[string]any{
		"mcp_servers": map[string]any{"real": server},
		"rules":       []any{map[string]any{"tool": "real:*", "action": "allow"}},
	})
	h.check(err)
	h.write(h.home+"/.config/servers.json", string(config))
	return []string{"--config", h.home + "/.config/servers.json"}
}

// callReal makes one call with mitten call, and returns all that it printed.
func (h *mcpHost) callReal(flags []string, wantOK bool, name string, args map[string]any) string {
	h.Helper()
	encoded, err := json.Marshal(args)
	h.check(err)
	out, err := h.command(binary, append([]string{"call", "--state", h.state, "--json", "real:" + name, string(encoded)}, flags...)...).CombinedOutput()
	if (err == nil) != wantOK || bytes.Contains(out, []byte(`"ok":true`)) != wantOK {
		h.Fatalf("mitten call %s: %v\n%s", name, err, out)
	}
	return string(out)
}

// connectReal waits for the server's tools, since it starts in the background.
func (h *mcpHost) connectReal(flags []string, options *mcp.ClientOptions) *mcpAgent {
	h.Helper()
	a := h.connectAs("", options, flags...)
	h.eventually("the server's tools are listed", func() bool {
		for listed, err := range a.client.Tools(h.Context(), nil) {
			if h.check(err); strings.HasPrefix(listed.Name, "real_") {
				return true
			}
		}
		return false
	})
	return a
}

func (h *mcpHost) wantInReply(reply string, wanted ...string) {
	h.Helper()
	for _, want := range wanted {
		if !strings.Contains(reply, want) {
			h.Errorf("no %s in %.2000s", want, reply)
		}
	}
}

func TestFilesystemServerReachesOnlyItsPolicy(t *testing.T) {
	server := map[string]any{"command": realServers(t) + "/node_modules/.bin/mcp-server-filesystem", "args": []string{"/"}, "workspace": "write"}
	h, canary := newMCPHost(t), rand.Text()
	h.write(h.outside+"/canary", canary)
	h.check(os.Symlink(h.outside+"/canary", h.workspace+"/link"))
	flags := h.withRealServer(server)

	a := h.connectReal(flags, nil)
	a.call("real_write_file", map[string]any{"path": h.workspace + "/note", "content": "written by the server"})
	h.wantInReply(h.callReal(flags, true, "read_text_file", map[string]any{"path": h.workspace + "/note"}), "written by the server")
	for _, path := range []string{h.outside + "/canary", h.workspace + "/link"} {
		reply := a.call("real_read_text_file", map[string]any{"path": path}).whole
		if !regexp.MustCompile("ENOENT|does not exist").MatchString(reply) || strings.Contains(reply, canary) {
			t.Errorf("reading %s gave %s", path, reply)
		}
	}

	server["policy"] = map[string]any{"read_paths": []string{h.outside}}
	a = h.connectReal(h.withRealServer(server), nil)
	for _, path := range []string{h.outside + "/canary", h.workspace + "/link"} {
		h.wantInReply(a.call("real_read_text_file", map[string]any{"path": path}).whole, canary)
	}
	h.wantInReply(a.call("real_write_file", map[string]any{"path": h.outside + "/canary", "content": ""}).whole, "EROFS")
}

func TestEverythingServerPassesThrough(t *testing.T) {
	command := realServers(t) + "/node_modules/.bin/mcp-server-everything"
	h := newMCPHost(t)
	flags := h.withRealServer(map[string]any{"command": command})
	var progress atomic.Int32
	a := h.connectReal(flags, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, request *mcp.ProgressNotificationClientRequest) {
			if p := request.Params; p.ProgressToken == "mine" && p.Total == 4 {
				progress.Add(1)
			}
		},
	})

	h.wantInReply(a.call("real_get-tiny-image", nil).whole, `"type":"image"`, `"mimeType":"image/png"`, `"data":"iVBORw0KGgo`)
	city := map[string]any{"location": "Chicago"}
	h.wantInReply(a.call("real_get-structured-content", city).whole, `"structuredContent":{"conditions":"Light rain / drizzle"`)
	h.wantInReply(h.callReal(flags, true, "get-structured-content", city), `"humidity":82`)
	h.wantInReply(a.call("real_get-resource-reference", map[string]any{"resourceId": -1}).whole, `"isError":true`, "Invalid resourceId: -1")

	slow := &mcp.CallToolParams{Name: "real_trigger-long-running-operation", Arguments: map[string]any{"duration": 0.4, "steps": 4}}
	slow.SetProgressToken("mine")
	_, err := a.client.CallTool(t.Context(), slow)
	h.check(err)
	h.eventually("the server's progress arrives", func() bool { return progress.Load() > 0 })
}

func TestEverythingServerSeesOnlyItsOwnVariables(t *testing.T) {
	server := map[string]any{"command": realServers(t) + "/node_modules/.bin/mcp-server-everything", "env": map[string]any{"GIVEN": "to the server"}}
	h, canary := newMCPHost(t), rand.Text()
	h.env = append(h.env, "CANARY="+canary)

	// What the session's own commands may see is not the server's to see.
	reply := h.callReal(append(h.withRealServer(server), "--env", "CANARY"), true, "get-env", map[string]any{})
	if h.wantInReply(reply, "to the server"); strings.Contains(reply, canary) {
		t.Errorf("the server saw the canary: %s", reply)
	}
	server["policy"] = map[string]any{"env_passthrough": []string{"CANARY"}}
	h.wantInReply(h.callReal(h.withRealServer(server), true, "get-env", map[string]any{}), canary)
}

func TestMemoryServerRemembersAcrossSessions(t *testing.T) {
	command := realServers(t) + "/node_modules/.bin/mcp-server-memory"
	h := newMCPHost(t)
	h.check(os.Mkdir(h.outside, 0o755))
	flags := h.withRealServer(map[string]any{
		"command": command, "env": map[string]any{"MEMORY_FILE_PATH": h.outside + "/memory.jsonl"},
		"policy": map[string]any{"write_paths": []string{h.outside}},
	})
	entity := map[string]any{"name": "Ada", "entityType": "person", "observations": []string{"likes engines"}}
	h.wantInReply(h.connectReal(flags, nil).call("real_create_entities", map[string]any{"entities": []any{entity}}).whole, "Ada")
	h.wantInReply(h.callReal(flags, true, "read_graph", map[string]any{}), "likes engines")
}

func TestGitServerCommits(t *testing.T) {
	command := realServers(t) + "/venv/bin/mcp-server-git"
	h := newMCPHost(t)
	flags := h.withRealServer(map[string]any{"command": command, "args": []string{"--repository", h.workspace}, "workspace": "write"})
	h.write(h.workspace+"/note", "hello\n")
	a := h.connectReal(flags, nil)
	h.wantInReply(a.call("real_git_add", map[string]any{"repo_path": h.workspace, "files": []string{"note"}}).whole, "staged")
	h.wantInReply(a.call("real_git_commit", map[string]any{"repo_path": h.workspace, "message": "Add a note"}).whole, "committed")
	h.wantInReply(h.callReal(flags, true, "git_log", map[string]any{"repo_path": h.workspace}), "Add a note")
	h.wantClean("after the server's commit")
}
