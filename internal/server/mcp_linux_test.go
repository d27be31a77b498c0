package server

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/tool"
)

func TestMCPRunsToolsInEveryVersion(t *testing.T) {
	r := start(t, anyCommand)
	ada := r.as("ada", token.Agent)
	for _, version := range []string{"2024-11-05", "2025-03-26", "2025-06-18", stateful, stateless} {
		c := r.connectMCP(ada, "", version, nil)
		if got := c.InitializeResult(); got.ProtocolVersion != version || !strings.Contains(got.Instructions, defaultWorkspace(ada)) {
			t.Errorf("asked for %s, got %+v", version, got)
		}
		wantWords(t, string(must(json.Marshal(must(c.ListTools(t.Context(), nil))))), `"system_shell"`)
		wantWords(t, c.sh("echo "+version+" >note; echo $((6 * 7))"), `"stdout":"42\n"`, `"paths":["note"]`)
		wantWords(t, ada.sh("", "cat note"), version)
	}
}

func TestMCPWorksInTheSessionNamed(t *testing.T) {
	inBothStyles(t, func(t *testing.T, version string) {
		r := start(t, anyCommand)
		ada := r.as("ada", token.Agent)
		named := ada.open(&api.CreateSessionRequest{Name: "work"})
		r.wire(ada, "", version).sh("pwd").want(200, defaultWorkspace(ada))
		r.wire(ada, "?session="+named.Id, version).sh("pwd").want(200, named.Workspace)
		w := r.wire(ada, "?session=work", version)
		w.sh("pwd").want(200, named.Workspace)
		w.with("Mitten-Session", "default").list().want(400, "differ")
		w.url = r.url + "/mcp"
		w.with("Mitten-Session", "work").sh("pwd").want(200, named.Workspace)
		w.with("Mitten-Session", "play").list().want(404, "there is no session")
	})
}

func TestMCPKeepsUsersApart(t *testing.T) { underEachKind(t, mcpKeepsUsersApart) }

func mcpKeepsUsersApart(t *testing.T, k kind) {
	inBothStyles(t, func(t *testing.T, version string) {
		r := start(t, k.config+anyCommand)
		ada := r.as("ada", token.Agent)
		named := ada.open(&api.CreateSessionRequest{Name: "work"})
		read := "cat " + named.Workspace + "/secret"
		ada.sh("work", "echo canary >secret")
		for _, other := range []*client{r.as("bob", token.Agent), r.as("eve", token.Admin)} {
			for _, ref := range []string{"work", named.Id} {
				w := r.wire(ada, "?session="+ref, version)
				w.as(other).sh(read).want(404, "there is no session")
				w.as(other).send(t.Context(), "GET", "").want(404, "there is no session")
				w.as(other).send(t.Context(), "DELETE", "").want(404, "there is no session")
				w.as(r.with("")).sh(read).want(401, "Bearer")
				w.sh(read).want(200, "canary")
			}
			r.wire(other, "", version).sh(read).want(200, "No such file")
		}
	})
}

func TestMCPSessionIDHoldsOnlyWhereItWasIssued(t *testing.T) {
	r := start(t, "")
	ada := r.as("ada", token.Approver)
	ada.open(&api.CreateSessionRequest{Name: "work"})
	w := r.wire(ada, "", stateful)
	for _, stray := range []wire{w.as(r.as("bob", token.Approver)), w.as(r.as("ada", token.Agent)), w.with("Mitten-Session", "work"), w.with("Mcp-Session-Id", "guess")} {
		stray.list().want(404, "no such MCP session")
		stray.send(t.Context(), "GET", "").want(404, "no such MCP session")
		stray.send(t.Context(), "DELETE", "").want(404, "no such MCP session")
	}
	w.as(r.as("ada", token.Admin)).list().want(200, "system_shell")
	w.send(t.Context(), "DELETE", "").want(204, "")
	w.list().want(404, "no such MCP session")
}

var (
	deleteDraft = object{"path": "draft"}
	yes         = object{"action": "accept", "content": object{"decision": "once"}}
)

func fieldOf(text, name string) string {
	return regexp.MustCompile(`"` + name + `":"?([^",]+)`).FindStringSubmatch(text)[1]
}

func TestMCPAsksOnlyThoseWhoMayApprove(t *testing.T) {
	inBothStyles(t, func(t *testing.T, version string) {
		r := start(t, anyCommand+askToDelete)
		var asked atomic.Int32
		agreeable := &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			asked.Add(1)
			return &mcp.ElicitResult{Action: "accept"}, nil
		}}
		person := r.as("ada", token.Approver)
		draft := exists(defaultWorkspace(person), "draft")
		for _, role := range []string{token.Approver, token.Admin} {
			person.sh("", "touch draft")
			if reply := r.connectMCP(r.as("ada", role), "", version, agreeable).call("fs_delete", deleteDraft); draft() || asked.Swap(0) != 1 {
				t.Fatalf("an %s was not asked once: %s", role, reply)
			}
		}

		person.sh("", "touch draft")
		agent := r.connectMCP(r.as("ada", token.Agent), "", version, agreeable)
		reply := agent.call("fs_delete", deleteDraft)
		if wantWords(t, reply, "approval_required"); !draft() || asked.Load() != 0 {
			t.Fatalf("an agent was asked: %s", reply)
		}
		must(person.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: fieldOf(reply, "approval_id"), Approve: true}))
		if reply := agent.call("fs_delete", deleteDraft); draft() {
			t.Errorf("the approved call gave %s", reply)
		}
	})
}

func TestMCPAgentCannotForgeARetry(t *testing.T) {
	r := start(t, anyCommand+askToDelete)
	person := r.as("ada", token.Approver)
	person.sh("", "touch draft")
	draft, w := exists(defaultWorkspace(person), "draft"), r.wire(person, "", stateless)
	agent := w.as(r.as("ada", token.Agent))
	retry := func(state string) object {
		return w.message("tools/call", object{"name": "fs_delete", "arguments": deleteDraft, "requestState": state, "inputResponses": object{"approval": yes}})
	}
	id := fieldOf(agent.post(w.calling("fs_delete", deleteDraft)).want(200, "approval_required"), "approval_id")
	state := fieldOf(w.post(w.calling("fs_delete", deleteDraft)).want(200, "input_required"), "requestState")
	for _, forged := range []string{"", id, state} {
		if agent.post(retry(forged)).want(200, "approval_required"); !draft() {
			t.Fatalf("the state %q let an agent approve", forged)
		}
	}
	if reply := w.post(retry(state)).rest(); draft() {
		t.Errorf("the approver's own retry gave %s", reply)
	}
}

func TestMCPAgentCannotAnswerAnApproversQuestion(t *testing.T) {
	r := start(t, anyCommand+askToDelete)
	person, agent := r.as("ada", token.Approver), r.as("ada", token.Agent)
	person.sh("", "touch draft")
	draft, w := exists(defaultWorkspace(person), "draft"), r.wire(person, "", stateful)
	for _, decision := range []string{"no", "once"} {
		call := w.post(w.calling("fs_delete", deleteDraft))
		id := json.RawMessage(fieldOf(call.until("elicitation/create"), "id"))
		forged := object{"jsonrpc": "2.0", "id": id, "result": yes}
		w.as(agent).post(forged).want(404, "no such MCP session")
		r.wire(agent, "", stateful).post(forged).want(202, "")
		w.post(object{"jsonrpc": "2.0", "id": id, "result": object{"action": "accept", "content": object{"decision": decision}}}).want(202, "")
		if reply := call.rest(); draft() != (decision == "no") {
			t.Fatalf("the person said %s, and the call gave %s", decision, reply)
		}
	}
}

func TestMCPRecordsEachRequestsTraceparent(t *testing.T) {
	parent := func(n int) string { return fmt.Sprintf("00-%032x-%016x-01", n, n) }
	inBothStyles(t, func(t *testing.T, version string) {
		r := start(t, anyCommand)
		ada := r.as("ada", token.Approver)
		w := wire{t, ada.web, r.url + "/mcp", version, map[string][]string{}}
		if version == stateful { // the handshake's own must not stick to later calls
			w = w.with("Mcp-Session-Id", w.with("Traceparent", parent(9)).post(w.message("initialize", hello())).Header.Get("Mcp-Session-Id"))
		}
		for _, c := range []struct{ header, meta, want string }{
			{parent(1), "", parent(1)}, {"", "", ""}, {"junk", "", ""}, {"", parent(2), parent(2)}, {parent(3), parent(4), parent(3)},
		} {
			params := object{"name": "system_shell", "arguments": object{"command": "true"}, "_meta": object{}}
			message := w.message("tools/call", params)
			params["_meta"].(object)["traceparent"] = c.meta
			w.with("Traceparent", c.header).post(message).want(200, "exit_code")
			if got := must(ada.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Limit: 1})).Records[0]; got.Traceparent != c.want || got.User != "ada" {
				t.Errorf("%+v was recorded as %v", c, got)
			}
		}
	})
}

func TestMCPPassesProgressOn(t *testing.T) {
	inBothStyles(t, func(t *testing.T, version string) {
		r, heard := start(t, ""), make(chan struct{})
		succeed(t, r.Runtime.Tools().Register(tool.New("test:slow", "Report.", func(ctx context.Context, _ struct{}) (string, error) {
			tool.Report(ctx, tool.Progress{Done: 1, Total: 2, Message: "halfway"})
			select {
			case <-heard:
			case <-ctx.Done():
			}
			return "finished", nil
		})))
		w := r.wire(r.as("ada", token.Agent), "", version)
		params := object{"name": "test_slow", "_meta": object{}}
		message := w.message("tools/call", params)
		params["_meta"].(object)["progressToken"] = "mine"
		call := w.post(message)
		wantWords(t, call.until("halfway"), "notifications/progress", "mine")
		close(heard)
		call.want(200, "finished")
	})
}

func TestMCPAnnouncesChangesOfTools(t *testing.T) {
	inBothStyles(t, func(t *testing.T, version string) {
		r := start(t, "")
		w := r.wire(r.as("ada", token.Agent), "", version)
		stream := w.listen()
		succeed(t, r.Runtime.Tools().Register(tool.New("test:new", "New.", func(context.Context, struct{}) (string, error) { return "", nil })))
		stream.until("notifications/tools/list_changed")
		w.list().want(200, "test_new")
	})
}

func TestMCPHeedsServeHosts(t *testing.T) {
	inBothStyles(t, func(t *testing.T, version string) {
		r := start(t, "serve: {hosts: [tools.example.com]}")
		w := r.wire(r.as("ada", token.Agent), "", version)
		w.with("Host", "tools.example.com").list().want(200, "system_shell")
		w.with("Host", "other.example.com").list().want(403, "serve.hosts")
		w.with("Origin", "https://other.example.com").list().want(403, "another site")
	})
}

func TestMCPRefusesBadBodies(t *testing.T) {
	r := start(t, "")
	w := r.wire(r.as("ada", token.Agent), "", "2025-03-26")
	pings := func(n int) (batch []object) {
		for range n {
			batch = append(batch, w.message("ping", object{}))
		}
		return batch
	}
	deep := `{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"a": ` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + "}}"
	for _, body := range []string{"", "{", "[]", "[1]", "null", `{"id": 1, "method": "ping"}`, deep} {
		w.post(body).want(400, "no JSON-RPC message")
	}
	w.post(pings(17)).want(400, "at most 16")
	w.post(w.message("initialize", object{"padding": strings.Repeat("x", 64<<10)})).want(400, "at most 64 KiB")
	w.post(strings.Repeat(" ", maxMessage+1)).want(429, "over 8 MiB")
	for _, method := range []string{"initialize", "tools/call", "tools/list", "subscriptions/listen"} {
		for _, params := range []string{"null", "[]", "{}"} {
			if reply := w.post(`{"jsonrpc": "2.0", "id": 1, "method": "` + method + `", "params": ` + params + `}`); reply.StatusCode >= 500 || strings.Contains(reply.rest(), "-32603") {
				t.Errorf("%s with %s broke the server", method, params)
			}
		}
	}

	if got := strings.Count(w.post(pings(16)).rest(), `"result"`); got != 16 {
		t.Errorf("a full batch got %d results", got)
	}
	w.post("\ufeff"+string(must(json.Marshal(pings(1)[0])))+"\r\n").want(200, `"result"`)
	w.post(w.calling("fs_write_file", object{"path": "large", "content": strings.Repeat("x", 5<<20)})).want(200, "5242880")
}
