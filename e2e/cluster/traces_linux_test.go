package cluster

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

const (
	tracesConfig = `
shell: {unlisted: allow}
policy: {env_passthrough: ["OTEL_*"]}
rules: [{tool: "fs:delete*", action: deny}]
`
	collectorKey = "collector-canary-81c4"
	// spanCanary is in arguments, output and errors.
	spanCanary = "argument-canary"
	parentSpan = "00f067aa0ba902b7"
)

// A spanReceiver decodes OTLP as a collector does.
type spanReceiver struct {
	url string

	mu sync.Mutex
	// spans holds, by trace id, the attributes of each span and its resource, with its other fields.
	spans map[string][]map[string]string
}

func newSpanReceiver(t *testing.T) *spanReceiver {
	s := &spanReceiver{spans: map[string][]map[string]string{}}
	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := new(collector.ExportTraceServiceRequest)
		if err := proto.Unmarshal(body, request); err != nil || r.URL.Path != "/v1/traces" || r.Header.Get("X-Key") != collectorKey || bytes.Contains(body, []byte("canary")) {
			t.Errorf("%s with %v: %v, %v", r.URL, r.Header, request, err)
		}
		for _, batch := range request.ResourceSpans {
			for _, scope := range batch.ScopeSpans {
				for _, span := range scope.Spans {
					s.add(span, batch.Resource.Attributes)
				}
			}
		}
	}))
	t.Cleanup(web.Close)
	s.url = web.URL
	return s
}

func (s *spanReceiver) add(span *otlp.Span, resource []*common.KeyValue) {
	fields := map[string]string{
		"name": span.Name, "parent": hex.EncodeToString(span.ParentSpanId), "kind": span.Kind.String(), "status": span.Status.GetCode().String(),
		"lasts": fmt.Sprint(span.EndTimeUnixNano > span.StartTimeUnixNano),
	}
	for _, pair := range append(span.Attributes, resource...) {
		if fields[pair.Key] = pair.Value.GetStringValue(); fields[pair.Key] == "" {
			fields[pair.Key] = fmt.Sprint(pair.Value.GetIntValue())
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	id := hex.EncodeToString(span.TraceId)
	s.spans[id] = append(s.spans[id], fields)
}

func (s *spanReceiver) of(trace string) []map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spans[trace]
}

// A tracedRequest is sent over plain HTTP, and must leave one span with the fields of want.
type tracedRequest struct {
	method, path, body string
	headers            []string
	want               map[string]string
}

func (c tracedRequest) send(t *testing.T, to *clustertest.Replica, secret, traceparent string) []byte {
	t.Helper()
	r, _ := http.NewRequestWithContext(t.Context(), c.method, to.URL+c.path, strings.NewReader(c.body))
	headers := append([]string{"Content-Type", "application/json", "Authorization", "Bearer " + secret, "Traceparent", traceparent}, c.headers...)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return body
}

func TestEachCallIsASpan(t *testing.T) {
	receiver := newSpanReceiver(t)
	c := clustertest.New(t, clustertest.Options{Config: tracesConfig, Flags: []string{"--e2b"}})
	owner, other := c.Add(), c.Add()
	for _, r := range c.Replicas {
		r.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + receiver.url, "OTEL_EXPORTER_OTLP_HEADERS=x-key=" + collectorKey, "OTEL_SERVICE_NAME=tools"}
	}
	// Only a shutdown, or a full batch, sends what the owner has.
	owner.Env = append(owner.Env, "OTEL_BSP_SCHEDULE_DELAY=3600000")
	owner.Start(t)
	secret := c.Token(t, "ada", "agent")
	created, err := owner.Client(secret).CreateSession(t.Context(), new(api.CreateSessionRequest))
	if err != nil {
		t.Fatal(err)
	}
	session := created.Session.Id
	var sandbox struct{ SandboxID, EnvdAccessToken string }
	reply := tracedRequest{method: "POST", path: "/sandboxes", body: `{"templateID": "base", "timeout": 600, "secure": true}`, headers: []string{"X-Api-Key", secret}}.send(t, owner, secret, "")
	if err := json.Unmarshal(reply, &sandbox); err != nil || sandbox.SandboxID == "" {
		t.Fatalf("E2B's API gave %s", reply)
	}
	other.Start(t)

	if env := owner.Client(secret).Shell(t, session, "env; echo "+spanCanary+" > note").Stdout; !strings.Contains(env, "OTEL_SERVICE_NAME") || strings.Contains(env, collectorKey) {
		t.Errorf("a sandbox has the variables %s", env)
	}

	const service = "/" + api.MittenServiceName + "/"
	type fields = map[string]string
	call := func(tool, arguments string) string {
		return fmt.Sprintf(`{"session": %q, "tool": %q, "arguments": %s}`, session, tool, arguments)
	}
	framed := func(message string) string {
		return string([]byte{0, 0, 0, byte(len(message) >> 8), byte(len(message))}) + message
	}
	failing := `{"command": "echo ` + spanCanary + `; exit 3"}`
	modelReply := `{"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_01", "name": "system_shell", "input": ` + failing + `}]}`
	const meta = `{"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"}, "io.modelcontextprotocol/clientCapabilities": {}}`
	requests := map[string]tracedRequest{
		"a call": {"POST", service + "CallTool", call("system_shell", failing), nil, fields{
			"name": "execute_tool system:shell", "gen_ai.tool.name": "system:shell", "mitten.decision": "allow", "mitten.outcome": "ok", "process.exit.code": "3",
			"status": "STATUS_CODE_UNSET", "error.type": "", "gen_ai.tool.call.id": "", "lasts": "true",
		}},
		"a failure":    {"POST", service + "CallTool", call("fs:read_file", `{"path": "`+spanCanary+`"}`), nil, fields{"error.type": "not_found", "status": "STATUS_CODE_ERROR"}},
		"a refusal":    {"POST", service + "CallTool", call("fs:delete", `{"path": "`+spanCanary+`"}`), nil, fields{"mitten.decision": "deny", "mitten.outcome": "denied", "error.type": "denied"}},
		"no such tool": {"POST", service + "CallTool", call(spanCanary, "{}"), nil, fields{"name": "execute_tool (unknown)", "mitten.decision": "invalid", "error.type": "unknown_tool"}},
		"no such session": {"POST", service + "CallTool", `{"session": "the ` + spanCanary + `", "tool": "system:shell"}`, nil, fields{
			"name": "execute_tool system:shell", "mitten.decision": "deny", "error.type": "not_found", "mitten.session.id": "",
		}},
		"a model's reply": {"POST", service + "Dispatch", framed(fmt.Sprintf(`{"session": %q, "replyJson": %q}`, session, modelReply)), []string{"Content-Type", "application/connect+json"}, fields{
			"name": "execute_tool system:shell", "gen_ai.tool.call.id": "toolu_01",
		}},
		"a program": {"POST", service + "Exec", framed(fmt.Sprintf(`{"session": %q, "argv": ["cat", "note"]}`, session)), []string{"Content-Type", "application/connect+json"}, fields{"name": "execute_tool system:exec"}},
		"a file":    {"GET", "/files/" + session + "/note", "", nil, fields{"name": "execute_tool fs:download", "mitten.outcome": "ok"}},
		"MCP": {"POST", "/mcp?session=" + session, `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "system_shell", "arguments": ` + failing + `, "_meta": ` + meta + `}}`,
			[]string{"Accept", "application/json, text/event-stream", "Mcp-Protocol-Version", "2026-07-28", "Mcp-Method", "tools/call", "Mcp-Name", "system_shell"}, fields{"name": "execute_tool system:shell"}},
		"E2B": {"POST", "/files?path=note", spanCanary, []string{"Content-Type", "application/octet-stream", "E2b-Sandbox-Id", sandbox.SandboxID, "E2b-Sandbox-Port", "49983", "X-Access-Token", sandbox.EnvdAccessToken}, fields{
			"name": "execute_tool fs:upload", "mitten.session.id": strings.ToUpper(sandbox.SandboxID),
		}},
	}

	checks := map[string]func(*testing.T){}
	for name, request := range requests {
		for _, to := range c.Replicas {
			trace := fmt.Sprintf("%032x", len(checks)+1)
			reply := request.send(t, to, secret, "00-"+trace+"-"+parentSpan+"-01")
			want := fields{
				"parent": parentSpan, "kind": "SPAN_KIND_INTERNAL", "gen_ai.operation.name": "execute_tool", "service.name": "tools",
				"user.name": "ada", "mitten.session.id": session, "mitten.replica": owner.Name,
			}
			if name == "no such session" {
				want["mitten.replica"] = to.Name
			}
			maps.Copy(want, request.want)
			checks[name+" at "+to.Name] = func(t *testing.T) {
				spans := receiver.of(trace)
				if len(spans) != 1 || spans[0]["mitten.call.id"] == "" {
					t.Fatalf("the reply %q left the spans %v", reply, spans)
				}
				for key, value := range want {
					if spans[0][key] != value {
						t.Errorf("%s is %q, want %q", key, spans[0][key], value)
					}
				}
			}
		}
	}
	unsampled := strings.Repeat("f", 32)
	requests["a call"].send(t, owner, secret, "00-"+unsampled+"-"+parentSpan+"-00")
	owner.Drain(t)
	other.Drain(t)

	for name, check := range checks {
		t.Run(name, check)
	}
	// The first shell command came with no traceparent, and began a trace.
	if len(receiver.of(unsampled)) > 0 || len(receiver.spans) <= len(checks) || strings.Contains(owner.Log(), collectorKey) {
		t.Errorf("the spans are %v", receiver.spans)
	}
}
