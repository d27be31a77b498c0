package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

func toolUse(name string, input object) string {
	return string(must(json.Marshal(object{"role": "assistant", "content": []object{{"type": "tool_use", "id": "t1", "name": name, "input": input}}})))
}

func withID(id string, r *api.CallToolRequest) *api.CallToolRequest {
	r.Id = id
	return r
}

// gated is a command that says it has begun, and then waits for a file named go.
const gated = "echo ran >> runs; until [ -e go ]; do sleep 0.02; done; echo finished"

func release(t *testing.T, s *api.Session) {
	succeed(t, os.WriteFile(filepath.Join(s.Workspace, "go"), nil, 0o644))
}

func (c *client) lastRecord() *api.AuditRecord {
	return must(c.ListAuditRecords(c.t.Context(), &api.ListAuditRecordsRequest{Tool: "system:shell", Limit: 1})).Records[0]
}

func TestCallOverJSON(t *testing.T) {
	r := start(t, anyCommand)
	c, url := r.as("bot", token.Agent), r.url+api.MittenServiceCallToolProcedure
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	code, body := c.fetch(http.MethodPost, url, "\ufeff"+`{"tool": "system_shell", "arguments": {"command": "printf 'é\\377'; exit 3"}}`+"\r\n", "Traceparent", parent)
	var reply struct{ Result struct{ Output object } }
	if succeed(t, json.Unmarshal([]byte(body), &reply)); code != 200 || reply.Result.Output["exit_code"] != 3.0 || reply.Result.Output["stdout"] != `é\xff` {
		t.Errorf("got %d: %s", code, body)
	}
	if record := c.lastRecord(); record.Traceparent != parent || record.GetExitCode() != 3 || record.User != "bot" {
		t.Errorf("the record is %v", record)
	}
	c.fetch(http.MethodPost, url, `{"tool": "system_shell", "arguments": {"command": "true"}}`, "Traceparent", strings.ToUpper(parent))
	if record := c.lastRecord(); record.Traceparent != "" {
		t.Errorf("a malformed traceparent was kept: %v", record)
	}

	for _, try := range []struct {
		body  string
		code  int
		words string
	}{
		{`{"tool": "nothing"}`, 200, "unknown_tool"},
		{`{"tool": "fs:read_file", "argumentsJson": "{\"path\":"}`, 200, "invalid_arguments"},
		{`{"tool": "fs:read_file", "argumnets": {}}`, 400, "argumnets"},
		{`{"tool": "fs:read_file", "arguments": {}, "argumentsJson": "{}"}`, 400, "not both"},
		{`{"tool": "fs:list_dir", "session": "mistyped"}`, 404, "mistyped"},
		{`{"tool": "fs:list_dir", "detach": true}`, 400, "needs an id"},
		{`{"tool": "fs:list_dir", "id": "` + strings.Repeat("x", 129) + `"}`, 400, "128 bytes"},
		{``, 400, "name the tool"},
	} {
		if code, body := c.fetch(http.MethodPost, url, try.body); code != try.code || !strings.Contains(body, try.words) {
			t.Errorf("%s gives %d: %s", try.body, code, body)
		}
	}

	for method, words := range map[string]string{url: "Content-Type: application/json", r.url + api.MittenServiceDispatchProcedure: "is a stream"} {
		if code, body := c.fetch(http.MethodPost, method, "{}", "Content-Type", "application/x-www-form-urlencoded"); code != 415 || !strings.Contains(body, words) {
			t.Errorf("a form sent to %s gives %d: %s", method, code, body)
		}
	}

	wantFailure(t, c.call(request("", "system:shell", object{"command": "sleep 30", "timeout_seconds": 0.1})), "timeout", "")
	_, metrics := r.as("monitor", token.Metrics).fetch(http.MethodGet, r.url+"/metrics", "")
	for _, line := range []string{
		`mitten_tool_calls_total{tool="system:shell"} 3`, `mitten_tool_timeouts_total{tool="system:shell"} 1`,
		`mitten_tool_errors_total{code="unknown_tool",tool="(unknown)"} 1`, `mitten_tool_duration_seconds_count{tool="system:shell"} 3`,
		"mitten_sessions 1\n", "mitten_tools_registered 3",
	} {
		if !strings.Contains(metrics, line) {
			t.Errorf("the metrics lack %s", line)
		}
	}
}

func TestOutputIsStreamedAndRedacted(t *testing.T) {
	t.Setenv("STREAM_TOKEN", "tok-0123456789abcdef")
	r := start(t, anyCommand+"policy: {network: [api.example.com]}\nsecrets: {T: {from_env: STREAM_TOKEN, hosts: [api.example.com]}}")
	c := r.as("bot", token.Agent)
	s := c.open(&api.CreateSessionRequest{})
	stream := must(c.StreamCall(t.Context(), &api.StreamCallRequest{Call: shell(s.Id,
		`printf 'first\0\n'; `+gated+`; printf tok-01234; sleep 0.05; printf 56789abcdef; echo oops >&2; head -c 300000 /dev/zero`)}))
	if !stream.Receive() || string(stream.Msg().GetStdout()) != "first\x00\n" {
		t.Fatalf("while the command runs, the stream has %v: %v", stream.Msg(), stream.Err())
	}
	release(t, s)
	var stdout, stderr []byte
	var result *api.Result
	for stream.Receive() {
		stdout, stderr, result = append(stdout, stream.Msg().GetStdout()...), append(stderr, stream.Msg().GetStderr()...), stream.Msg().GetResult()
	}
	words := strings.TrimRight(string(stdout), "\x00")
	if !result.GetOk() || string(stderr) != "oops\n" || len(stdout)-len(words) != 300000 || !strings.HasPrefix(words, "finished\n") || strings.Contains(words, "01234") {
		t.Errorf("got %q and %d more bytes, %q, %v", words, len(stdout)-len(words), stderr, stream.Err())
	}
}

// wantStopped sends a gated call again, which waits for the first one's end.
func (c *client) wantStopped(call *api.CallToolRequest, code string) {
	c.t.Helper()
	wantFailure(c.t, c.call(call), code, "")
	if got := c.sh(call.Session, "pgrep -fc 'unti[l] '; cat runs"); got != "0\nran\n" {
		c.t.Errorf("%s: the command still runs, or ran again: %q", call.Id, got)
	}
}

func TestCancellationStopsTheCall(t *testing.T) {
	c := start(t, anyCommand).as("bot", token.Agent)
	for id, detach := range map[string]bool{"attached": false, "detached": true} {
		s := c.open(&api.CreateSessionRequest{})
		ctx, cancel := context.WithCancel(t.Context())
		call := withID(id, shell(s.Id, gated))
		call.Detach = detach
		go func() { _, _ = c.CallTool(ctx, call) }()
		eventually(t, "it runs", ran(s.Workspace))
		if cancel(); detach {
			must(c.CancelCall(t.Context(), &api.CancelCallRequest{Session: s.Id, Id: id}))
		}
		c.wantStopped(call, "failed")
	}
}

func TestADeadlineStopsEvenADetachedCall(t *testing.T) {
	c := start(t, anyCommand).as("bot", token.Agent)
	s := c.open(&api.CreateSessionRequest{})
	c.sh(s.Id, "true")
	// The deadline must fall after the command's start, and how long that takes depends on the machine.
	for limit := 250 * time.Millisecond; limit < time.Minute; limit *= 2 {
		call := withID(limit.String(), shell(s.Id, gated))
		call.Detach = true
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		_, _ = c.CallTool(ctx, call)
		cancel()
		if ran(s.Workspace)() {
			c.wantStopped(call, "timeout")
			return
		}
		s = c.open(&api.CreateSessionRequest{})
	}
	t.Error("the command never started")
}

func TestADetachedCallThatWasGivenUpDoesNotStart(t *testing.T) {
	r := start(t, "")
	r.as("bot", token.Agent).open(&api.CreateSessionRequest{})
	ctx, giveUp := context.WithCancel(t.Context())
	giveUp()
	one, release := r.inUse(everyone)[0], make(chan struct{})
	defer close(release)
	_, err := r.once(ctx, one, &order{id: "late", detach: true, run: func(context.Context, *inflightCall) (*api.Dispatched, error) {
		<-release
		return nil, context.Canceled
	}})
	one.mu.Lock()
	defer one.mu.Unlock()
	if err == nil || len(one.inflight) > 0 {
		t.Errorf("%d calls started, and the request got %v", len(one.inflight), err)
	}
}

func TestACallSentAgainRunsOnce(t *testing.T) {
	state := t.TempDir()
	r := startIn(t, state, anyCommand+askToDelete)
	c := r.as("bot", token.Approver)
	s := c.open(&api.CreateSessionRequest{})
	call := withID("once", shell(s.Id, gated))
	call.Detach = true

	ctx, hangUp := context.WithCancel(t.Context())
	go func() { _, _ = c.CallTool(ctx, call) }()
	eventually(t, "it runs", ran(s.Workspace))
	hangUp()
	other := withID("once", shell(s.Id, "true"))
	wantStatus(t, errorOf(c.CallTool(t.Context(), other)), connect.CodeAlreadyExists, "another request")
	results := make([]*api.CallToolResponse, 8)
	var all sync.WaitGroup
	for i := range results {
		all.Go(func() { results[i], _ = c.CallTool(t.Context(), call) })
	}
	release(t, s)
	all.Wait()

	// A request for approval leaves the id free, since nothing ran.
	c.sh(s.Id, "touch doomed")
	asks := withID("asks", request(s.Id, "fs:delete", object{"path": "doomed"}))
	must(c.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: c.call(asks).Error.ApprovalId, Approve: true}))
	c.output(asks)
	c.output(asks)

	r.stop()
	r = startIn(t, state, anyCommand)
	c = r.with(c.token)
	last := c.call(call)
	for _, earlier := range results {
		if earlier.GetResult().GetId() != last.Id || !strings.Contains(last.Text, "finished") {
			t.Errorf("one request got %v, and another %v", earlier, last)
		}
	}
	wantStatus(t, errorOf(c.CallTool(t.Context(), other)), connect.CodeAlreadyExists, "another request")
	for i := range store.KeptReplies {
		c.output(withID(fmt.Sprint(i), request(s.Id, "fs:list_dir", object{})))
	}
	wantStatus(t, errorOf(c.CallTool(t.Context(), call)), connect.CodeAborted, "has run")
	if runs := c.sh(s.Id, "cat runs"); runs != "ran\n" {
		t.Errorf("the runs are %q", runs)
	}
}

func TestACallWaitsForItsApproval(t *testing.T) {
	r := start(t, anyCommand+askToDelete)
	agent, approver := r.as("bot", token.Agent), r.as("bot", token.Approver)
	s := agent.open(&api.CreateSessionRequest{})
	agent.sh(s.Id, "touch a b")
	watch := must(approver.WatchApprovals(t.Context(), &api.WatchApprovalsRequest{}))
	next := func() *api.WatchApprovalsResponse {
		if !watch.Receive() {
			t.Fatal(watch.Err())
		}
		return watch.Msg()
	}
	next()
	ask := func(ctx context.Context, path string) (string, func() *api.Result) {
		call := request(s.Id, "fs:delete", object{"path": path})
		call.WaitForApproval = true
		stream := must(agent.StreamCall(ctx, &api.StreamCallRequest{Call: call}))
		stream.Receive()
		id := stream.Msg().GetApproval().GetId()
		if added := next().Added; len(added) != 1 || added[0].Id != id || !strings.Contains(added[0].Text, "path: "+path) {
			t.Fatalf("the call waits for %q, and the watcher has %v", id, added)
		}
		return id, func() *api.Result {
			if removed := next().Removed; len(removed) != 1 || removed[0] != id {
				t.Errorf("%q were removed", removed)
			}
			stream.Receive()
			return stream.Msg().GetResult()
		}
	}

	id, finish := ask(t.Context(), "a")
	yes := &api.SettleApprovalRequest{Id: id, Approve: true}
	wantStatus(t, errorOf(agent.SettleApproval(t.Context(), yes)), connect.CodePermissionDenied, "agent's token")
	wantStatus(t, errorOf(agent.GetReview(t.Context(), &api.GetReviewRequest{})), connect.CodePermissionDenied, "agent's token")
	must(approver.SettleApproval(t.Context(), yes))
	if result := finish(); !result.GetOk() || exists(s.Workspace, "a")() {
		t.Errorf("approved, it gives %v", result)
	}
	wantStatus(t, errorOf(approver.SettleApproval(t.Context(), yes)), connect.CodeNotFound, "it was approved by bot")

	id, finish = ask(t.Context(), "b")
	must(approver.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: id, Reason: "keep it"}))
	wantFailure(t, finish(), "denied", "keep it")

	ctx, cancel := context.WithCancel(t.Context())
	_, finish = ask(ctx, "b")
	cancel()
	if finish(); !exists(s.Workspace, "b")() {
		t.Error("a call that nobody approved has run")
	}
}

func TestDispatchAndToolDefinitions(t *testing.T) {
	c := start(t, anyCommand).as("bot", token.Agent)
	list := must(c.ListTools(t.Context(), &api.ListToolsRequest{Format: "anthropic", Patterns: []string{"fs:read_*"}}))
	if strings.Count(list.DefinitionsJson, "input_schema") != 1 {
		t.Errorf("the definitions are %s", list.DefinitionsJson)
	}
	wantStatus(t, errorOf(c.ListTools(t.Context(), &api.ListToolsRequest{Format: "other"})), connect.CodeInvalidArgument, "anthropic")
	for range 2 {
		stream := must(c.Dispatch(t.Context(), &api.DispatchRequest{Id: "turn", ReplyJson: toolUse("system_shell", object{"command": "echo ran >> runs; wc -l < runs"})}))
		if !stream.Receive() || !strings.Contains(stream.Msg().GetDone().GetMessagesJson(), "tool_result") || !strings.HasPrefix(stream.Msg().GetDone().Results[0].Text, "1\n[changes ") {
			t.Errorf("got %v: %v", stream.Msg(), stream.Err())
		}
	}
	_, err := seesInStream(c.Dispatch(t.Context(), &api.DispatchRequest{ReplyJson: "{"}))
	wantStatus(t, err, connect.CodeInvalidArgument, "")
	repaired := must(c.RepairHistory(t.Context(), &api.RepairHistoryRequest{Format: "anthropic", HistoryJson: "[" + toolUse("x", object{}) + "]"}))
	if !strings.Contains(repaired.HistoryJson, "tool_result") {
		t.Errorf("the history is %s", repaired.HistoryJson)
	}
}
