package mcp_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

// reply returns the arguments that make the test server answer with a line, in which ID is the request's.
func reply(line string) string {
	args, _ := json.Marshal(map[string]string{"line": line})
	return string(args)
}

func result(value string) string { return reply(`{"jsonrpc":"2.0","id":ID,"result":` + value + `}`) }

func TestStructuredContentReachesTheModelOnce(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN}}")
	const rows = `{"rows":[{"id":9007199254740993},{"id":2}]}`
	for _, c := range []struct {
		texts            []string
		structured, want string
	}{
		{[]string{"2 rows"}, rows, "2 rows\n" + rows},
		{[]string{"2"}, `{"count":2}`, "2\n" + `{"count":2}`},
		{nil, rows, rows},
		{[]string{"found", `{"b": 2, "a": 1}`}, `{"a":1,"b":2}`, "found\n" + `{"b": 2, "a": 1}`},
		{[]string{"hello"}, `{"result":"hello"}`, "hello"},
		{[]string{"1", "b"}, `{"result":[1,"b"]}`, "1\nb"},
		{[]string{"a"}, `{"content":[{"type":"text","text":"a"}]}`, "a"},
	} {
		blocks := []map[string]string{}
		for _, text := range c.texts {
			blocks = append(blocks, map[string]string{"type": "text", "text": text})
		}
		content, _ := json.Marshal(blocks)
		args := result(fmt.Sprintf(`{"content":%s,"structuredContent":%s}`, content, c.structured))
		out, err := h.Dispatch(t.Context(), "responses", []byte(`{"type":"function_call","call_id":"a","name":"s_reply","arguments":`+args+`}`), session.CallOptions{})
		h.check(err)
		var message struct{ Output string }
		if h.check(json.Unmarshal(out.Messages[0], &message)); message.Output != c.want {
			t.Errorf("the model reads %q, want %q", message.Output, c.want)
		}
	}
	h.ok("s:reply", result(`{"toolResult":7}`), `{"toolResult":7}`)
}

func TestAMalformedReplyFailsItsCallByName(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN, policy: {timeout: 30s}}}")
	h.ok("s:count", "", "1")
	for args, fault := range map[string]string{
		result(`{"content":[],"structuredContent":{"mean":NaN}}`): "NaN",
		result(`null`):                             "malformed",
		result(`"done"`):                           "not an object",
		result(`{"content":"done"}`):               "malformed",
		reply(`{"id":ID,"result":{"content":[]}}`): "jsonrpc",
		reply(`{"jsonrpc":"2.0","id":"ID","result":{"content":[]}}`):                "its id",
		reply(`{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"no"}}`): "could not read the request",
		reply(`{"jsonrpc":"2.0","id":ID,"error":"no"}`):                             "malformed",
		reply(`{"jsonrpc":"2.0","id":ID}`):                                          "malformed",
	} {
		h.fails("s:reply", args, tool.Failed, "MCP server s", fault)
	}
	h.ok("s:reply", reply(`{"id":ID,"level":"info"}`+"\n"+`{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"fine"}]}}`), "fine")
	h.ok("s:count", "", "2")
}

func TestAMisbehavingListKeepsItsGoodTools(t *testing.T) {
	h := newHost(t)
	h.open(`mcp_servers:
  round: {RUN, env: {LAST_CURSOR: "2"}}
  mixed: {RUN, env: {LIST: '{"tools": [null, {"name": 1}, {"name": "a", "description": {}}, {"name": "count"}]}'}}
  none: {RUN, env: {LIST: '{"tools": null}'}}
  other: {RUN, env: {LIST: '{"functions": []}'}}`)
	h.ok("round:count", "", "1")
	h.ok("round:reply", result(`{"content":[]}`), "")
	h.ok("mixed:count", "", "1")
	h.check(h.Ready(t.Context()))
	h.contains(h.logged(), "round repeats a cursor", "mixed lists 3 tools")
	h.contains(h.entry("other:*").Unavailable, "a list named tools")
	h.fails("none:*", "", tool.UnknownTool)
}
