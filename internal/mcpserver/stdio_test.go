package mcpserver

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"reflect"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"
)

func TestAFlatResultSaysWhatTheSDKsWould(t *testing.T) {
	decoded := func(v any) (plain any) {
		text, err := json.Marshal(v)
		if err != nil || json.Unmarshal(text, &plain) != nil {
			t.Fatalf("%s: %v", text, err)
		}
		return plain
	}
	text := &mcp.TextContent{Text: "<a>\n\u2028\"\xff"}
	for i, result := range []*mcp.CallToolResult{
		{Content: []mcp.Content{text}, StructuredContent: json.RawMessage("{\n\"n\": 1}"), Meta: mcp.Meta{"a": 1}},
		{Content: []mcp.Content{&mcp.TextContent{}}, IsError: true},
		{Content: []mcp.Content{text, text}},
		{Content: []mcp.Content{&mcp.ImageContent{MIMEType: "image/png", Data: []byte{1}}}},
		{Content: []mcp.Content{&mcp.TextContent{Text: "a", Annotations: &mcp.Annotations{Priority: 1}}}},
	} {
		handle := flattenResults(func(context.Context, string, mcp.Request) (mcp.Result, error) { return result, nil })
		got, err := handle(t.Context(), "tools/call", &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{}})
		if _, flat := got.(*flatResult); err != nil || flat != (i < 2) || !reflect.DeepEqual(decoded(got), decoded(result)) {
			t.Errorf("result %d: got %v, %v; want %v", i, decoded(got), err, decoded(result))
		}
	}
}

func TestAResultHasItsTypeUnderTheProtocolThatAsksForOne(t *testing.T) {
	f := start(t)
	f.send(`{"jsonrpc":"2.0","id":"a\"b","method":"tools/call","params":{"name":"test_echo","arguments":{"n":1},"_meta":{` +
		`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`)
	f.expect(`"id":"a\"b"`, `"resultType":"complete"`, `"text":"n is 1"`, "serverInfo")
}

func TestStandardInputGetsItsModeBack(t *testing.T) {
	var fds [2]int
	if err := unix.Pipe(fds[:]); err != nil {
		t.Fatal(err)
	}
	in, client := os.NewFile(uintptr(fds[0]), "in"), os.NewFile(uintptr(fds[1]), "client")
	defer in.Close()
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin = in
	blocks := func() bool {
		flags, _ := unix.FcntlInt(uintptr(fds[0]), unix.F_GETFL, 0)
		return flags&unix.O_NONBLOCK == 0
	}
	polled, restore := polledStdin()
	go func() {
		defer client.Close()
		_, _ = client.WriteString("line")
	}()
	if got, err := io.ReadAll(polled); string(got) != "line" || err != nil || blocks() {
		t.Errorf("got %q, %v; it blocks: %v", got, err, blocks())
	}
	if restore(); !blocks() {
		t.Error("its next reader would find it changed")
	}
}
