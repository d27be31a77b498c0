package mcpserver

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

func TestClientsAreKnownByName(t *testing.T) {
	for _, version := range mcp.SupportedProtocolVersions() {
		for name, want := range map[string]struct{ structured, marked bool }{
			"claude-code": {false, true}, "codex-mcp-client": {}, "gemini-cli-mcp-client": {}, "claude-code-fork": {true, false},
		} {
			f := start(t)
			client, err := mcp.NewClient(&mcp.Implementation{Name: name}, nil).
				Connect(t.Context(), &mcp.IOTransport{Reader: f.out, Writer: f.in}, &mcp.ClientSessionOptions{ProtocolVersion: version})
			f.check(err)
			list, err := client.ListTools(t.Context(), nil)
			f.check(err)
			r, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: "test_echo", Arguments: number{7}})
			f.check(err)
			marked, text := list.Tools[0].Meta["anthropic/alwaysLoad"] == true, r.Content[0].(*mcp.TextContent).Text
			if (r.StructuredContent != nil) != want.structured || marked != want.marked || text != "n is 7" {
				t.Errorf("%s on %s: got %v and %q, with tools marked %v", name, version, r.StructuredContent, text, marked)
			}
			client.Close()
		}
	}
}

func TestOptionsOverrideTheName(t *testing.T) {
	for options, want := range map[Options]int{{}: 11_000, {Client: "generic"}: 0, {Client: "gemini"}: 38_000, {ResultSize: 5000}: 5000} {
		if got := options.profile(&mcp.Implementation{Name: codexName}).size; got != want {
			t.Errorf("%+v: the size is %d, want %d", options, got, want)
		}
	}
}

func TestTextRepliesLoseNothing(t *testing.T) {
	const blocks = `[{"type":"text","text":"2 rows"},{"type":"image","mimeType":"image/png","data":"AAAA"}]`
	p := profile{size: 4000}
	got, _ := json.Marshal(p.reply(tool.Result{OK: true, Output: []byte(`{"content":` + blocks + `}`), Content: []byte(blocks), Rendered: "2 rows\n[1,2]"}))
	if want := `{"content":[{"type":"text","text":"2 rows\n[1,2]"},{"type":"image","mimeType":"image/png","data":"AAAA"}]}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	long := p.reply(tool.Result{Rendered: "first" + strings.Repeat("é", 9000), Error: tool.Errorf(tool.Timeout, "too slow").WithHint("wait")})
	text := long.Content[0].(*mcp.TextContent).Text
	if !long.IsError || len(text) > p.size || !strings.HasPrefix(text, "first") || !strings.Contains(text, "error (timeout): too slow\nhint: wait\n[the middle was cut") {
		t.Errorf("a long failure came as %d bytes: %s", len(text), text)
	}
}
