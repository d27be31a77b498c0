//go:build linux

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

var elicitingVersions = []string{"2025-06-18", "2025-11-25", "2026-07-28"}

func acceptWith(content map[string]any) *mcp.ElicitResult {
	return &mcp.ElicitResult{Action: "accept", Content: content}
}

func TestElicitation(t *testing.T) {
	for _, version := range elicitingVersions {
		t.Run(version, func(t *testing.T) {
			h := newApprovalHost(t, "")
			replies, messages := make(chan *mcp.ElicitResult, 1), make(chan string, 16)
			agent := h.connectAs(version, &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				messages <- r.Params.Message
				select {
				case reply := <-replies:
					return reply, nil
				default:
					return &mcp.ElicitResult{Action: "cancel"}, nil
				}
			}}, "--config", h.config)
			for _, step := range []struct {
				command string
				reply   *mcp.ElicitResult // nil where nobody is asked
				want    string
			}{
				{"factor 4", &mcp.ElicitResult{Action: "decline"}, "declined"},
				{"factor 4", &mcp.ElicitResult{Action: "cancel"}, "approval_required"},
				{"factor 4", acceptWith(map[string]any{"approve": false}), "approval_required"},
				{"factor 4", acceptWith(map[string]any{"decision": "no", "reason": "use bc"}), "use bc"},
				{"factor 4", acceptWith(nil), "4: 2 2"},
				{"factor 4", acceptWith(map[string]any{"decision": "once"}), "4: 2 2"},
				{"factor 4", acceptWith(map[string]any{"decision": "session"}), "4: 2 2"},
				{"factor 6", nil, "6: 2 3"},
				{"tsort /dev/null", &mcp.ElicitResult{Action: "decline"}, "declined"},
			} {
				if step.reply != nil {
					replies <- step.reply
				}
				r := agent.call("system:shell", map[string]any{"command": step.command})
				if !strings.Contains(r.whole, step.want) || len(replies) > 0 || step.reply == nil && len(messages) > 0 {
					t.Fatalf("%s, answered with %+v: %s", step.command, step.reply, r.whole)
				}
				if step.reply == nil {
					continue
				}
				if m := <-messages; !strings.Contains(m, "command: "+step.command) || !strings.Contains(m, "this session covers: ") {
					t.Errorf("the question is:\n%s", m)
				}
			}
			if left := h.approvals("--json"); left != "[]\n" {
				t.Errorf("requests still wait: %s", left)
			}
		})
	}
}

func TestElicitationNeedsForms(t *testing.T) {
	urlOnly := &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{URL: &mcp.URLElicitationCapabilities{}}}}
	h := newApprovalHost(t, "")
	for _, version := range elicitingVersions[1:] {
		for _, options := range []*mcp.ClientOptions{nil, urlOnly} {
			r := h.connectAs(version, options).call("fs_delete", map[string]any{"path": "sum.go"})
			if r.Error.Code != tool.ApprovalRequired || r.Error.ApprovalID == "" {
				t.Errorf("%s: %s", version, r.whole)
			}
		}
	}
}

func TestElicitationTakesSilenceForNo(t *testing.T) {
	h := newApprovalHost(t, askToWrite+"\napprovals: {expiry: 200ms}")
	agent := h.connectAs("2025-11-25", &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		<-ctx.Done()
		return acceptWith(nil), nil
	}}, "--config", h.config)
	if r := agent.call("fs_write_file", map[string]any{"path": "a", "content": "x"}); r.Error.Code != tool.Denied {
		t.Error(r.whole)
	}
	h.wantFile("a", "")
}

func TestElicitationStateHoldsOnceForOneCall(t *testing.T) {
	h := newApprovalHost(t, `rules: [{tool: "system:shell", action: ask}]`)
	agent := h.connectAs("2026-07-28", &mcp.ClientOptions{
		Capabilities:   &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{Form: &mcp.FormElicitationCapabilities{}}},
		MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true},
	}, "--config", h.config)
	yes := mcp.InputResponseMap{"approval": acceptWith(nil)}
	send := func(word, state string, answers mcp.InputResponseMap) *mcp.CallToolResult {
		t.Helper()
		result, err := agent.client.CallTool(t.Context(), &mcp.CallToolParams{
			Name: "system_shell", Arguments: map[string]any{"command": "echo " + word + " >> log"}, RequestState: state, InputResponses: answers,
		})
		h.check(err)
		return result
	}
	asks := func(word, state string, answers mcp.InputResponseMap) string {
		t.Helper()
		result := send(word, state, answers)
		if !result.NeedsInput() {
			t.Fatalf("%s with the state %q did not ask: %+v", word, state, result)
		}
		return result.RequestState
	}

	state := asks("a", "", yes)
	asks("a", state+"A", yes)
	asks("b", state, yes)
	state = asks("a", state, yes)
	if !send("a", state, nil).IsError {
		t.Error("a retry without an answer was not refused")
	}
	h.wantFile("log", "")

	state = asks("a", "", nil)
	send("a", state, yes)
	h.wantFile("log", "a\n")
	asks("a", state, yes)
	h.wantFile("log", "a\n")
}

func TestElicitationWithThePythonClient(t *testing.T) {
	python := os.Getenv("MITTEN_TEST_PYTHON")
	if python == "" {
		t.Skip("set MITTEN_TEST_PYTHON to the absolute path of a Python that has e2e/requirements.txt installed")
	}
	h := newMCPHost(t)
	script, err := filepath.Abs("testdata/approval_client.py")
	h.check(err)
	if out, err := h.command(python, script, binary, h.workspace).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
