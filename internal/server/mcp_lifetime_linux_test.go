package server

import (
	"context"
	"encoding/json"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/mitten/mitten/internal/mcpserver"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/tool"
)

// held starts a command that runs until the file go appears.
func held(ctx context.Context, w wire, workspace string) (id any, done <-chan string) {
	w.t.Helper()
	_ = os.Remove(workspace + "/started") // an earlier call may have left one
	message := w.calling("system_shell", object{"command": "touch started; until test -e go; do sleep 0.05; done; echo $((6 * 7))"})
	done = w.background(ctx, message)
	eventually(w.t, "the command runs", exists(workspace, "started"))
	return message["id"], done
}

func (r *rig) wantNoCalls() {
	r.t.Helper()
	// A call that nothing ended would last for the policy's timeout, which is an hour.
	eventually(r.t, "the call has ended", func() bool {
		running, _ := r.user("ada").calls.count()
		return running == 0
	})
}

const longCommands = anyCommand + "policy: {timeout: 1h}\n"

func TestMCPCallsCanBeCancelled(t *testing.T) {
	r := start(t, longCommands)
	ada := r.as("ada", token.Agent)
	workspace := defaultWorkspace(ada)
	for _, version := range []string{stateful, stateless, "2025-06-18"} {
		ctx, hangUp := context.WithCancel(t.Context())
		held(ctx, r.wire(ada, "", version), workspace)
		hangUp()
		r.wantNoCalls()
	}

	w := r.wire(ada, "", stateful)
	id, done := held(t.Context(), w, workspace)
	w.post(object{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": object{"requestId": id}}).want(202, "")
	r.wantNoCalls()
	<-done

	_, done = held(t.Context(), w, workspace)
	w.send(t.Context(), "DELETE", "").want(204, "")
	r.wantNoCalls()
	<-done
}

func TestMCPEndsWithItsToken(t *testing.T) {
	r := start(t, longCommands)
	secret, issued, err := token.Issue(t.Context(), r.Own, "ada", token.Agent, 0)
	succeed(t, err)
	ada := r.with(secret)
	wires := []wire{r.wire(ada, "", stateful), r.wire(ada, "", stateless)}
	var streams []answer
	for _, w := range wires {
		streams = append(streams, w.listen())
		held(t.Context(), w, defaultWorkspace(ada))
	}
	succeed(t, r.Own.RevokeToken(t.Context(), issued.ID))
	for _, w := range wires {
		w.list().want(401, "revoked")
	}
	r.wantNoCalls()
	for _, stream := range streams {
		stream.rest()
	}
	wires[0].as(r.as("ada", token.Agent)).list().want(200, "system_shell")
}

func TestMCPSessionsAreBoundedPerUser(t *testing.T) {
	r := start(t, "", func(s *Server) { s.user("ada").mcp.Max = 2 })
	ada := r.as("ada", token.Agent)
	ada.open(&api.CreateSessionRequest{Name: "work"})
	bob := r.wire(r.as("bob", token.Agent), "", stateful)
	first, second := r.wire(ada, "", stateful), r.wire(ada, "?session=work", stateful)
	first.listen()
	third := r.wire(ada, "", stateful)
	second.list().want(404, "send initialize again")

	third.listen()
	third.with("Mcp-Session-Id", "").post(third.message("initialize", hello())).want(200, "2 MCP sessions in use")
	for _, w := range []wire{first, third, bob} {
		w.list().want(200, "system_shell")
	}
}

func TestMCPSessionsExpireUnlessInUse(t *testing.T) {
	r := start(t, "")
	ada := r.as("ada", token.Agent)
	listening := r.wire(ada, "", stateful)
	listening.listen()
	idle := r.wire(ada, "", stateful)
	r.user("ada").mcp.Idle = time.Millisecond // from each one's next request on
	listening.list().want(200, "system_shell")
	idle.list().rest()
	eventually(t, "one has expired", func() bool { return r.user("ada").mcp.Len() < 2 })
	idle.list().want(404, "send initialize again")
	listening.list().want(200, "system_shell")
}

func TestMCPShutdownEndsStreamsAndDrainsCalls(t *testing.T) {
	inBothStyles(t, func(t *testing.T, version string) {
		r := start(t, longCommands+askToDelete+"serve: {drain: 1h}")
		ada := r.as("ada", token.Approver)
		workspace, w := defaultWorkspace(ada), r.wire(ada, "", version)
		_, done := held(t.Context(), w, workspace)
		stream, question := w.listen(), w.post(w.calling("fs_delete", object{"path": "started"}))
		question.until("elicitation/create")
		go r.stop()
		stream.rest()
		if version == stateful {
			question.want(200, "nobody approved")
		}
		succeed(t, os.WriteFile(workspace+"/go", nil, 0o644))
		wantWords(t, <-done, `"stdout":"42\n"`)
	})
}

// picture is a tool's output that has content blocks of its own.
type picture struct{}

func (picture) Content() json.RawMessage {
	return json.RawMessage(`[{"type": "text", "text": "own block"}]`)
}

func TestMCPTellsOfLostProcesses(t *testing.T) {
	inBothStyles(t, func(t *testing.T, version string) {
		state := t.TempDir()
		r := startIn(t, state, anyCommand+askToDelete)
		ada := r.as("ada", token.Approver)
		ada.sh("", "touch draft")
		r.stop()
		r = startIn(t, state, anyCommand+askToDelete)
		succeed(t, r.Runtime.Tools().Register(tool.New("test:picture", "Draw.", func(context.Context, struct{}) (picture, error) { return picture{}, nil })))
		w := r.wire(r.with(ada.token), "", version)
		wantNotice := func(times int, reply string) {
			t.Helper()
			if got := strings.Count(reply, "were lost"); got != times {
				t.Errorf("the notice stands %d times, want %d, in %s", got, times, reply)
			}
		}
		// Once as text, and once as structured content.
		wantNotice(2, w.sh("ls").want(200, "draft"))
		wantNotice(0, w.sh("ls").want(200, "draft"))

		// The same MCP session goes on after the runtime's has ended.
		r.interrupt(everyone)
		wantNotice(2, w.post(w.calling("test_picture", object{})).want(200, "own block"))
		if r.interrupt(everyone); version == stateless { // a question has no room for it
			wantNotice(0, w.post(w.calling("fs_delete", deleteDraft)).want(200, "input_required"))
			wantNotice(2, w.sh("ls").want(200, "draft"))
		}
	})
}

func TestMCPLeavesNothingOfAClosedSession(t *testing.T) {
	r := start(t, longCommands)
	ada := r.as("ada", token.Agent)
	named := ada.open(&api.CreateSessionRequest{Name: "work"})
	wires := []wire{r.wire(ada, "?session=work", stateful), r.wire(ada, "?session=work", stateless)}
	r.wire(ada, "?session=work", stateful) // and one that is never used
	var streams []answer
	var calls []<-chan string
	for _, w := range wires {
		_, done := held(t.Context(), w, named.Workspace)
		streams, calls = append(streams, w.listen()), append(calls, done)
	}
	endpoint := func() weak.Pointer[mcpserver.Endpoint] {
		one := r.inUse(everyone)[0]
		one.mu.Lock()
		defer one.mu.Unlock()
		return weak.Make(one.endpoints[false])
	}()
	running := func() bool {
		var stacks strings.Builder
		succeed(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return strings.Contains(stacks.String(), "internal/mcpserver.") || strings.Contains(stacks.String(), "mcp.(*streamableServerConn)")
	}
	if !running() || r.user("ada").mcp.Len() != 2 {
		t.Fatal("the test does not see what is open")
	}

	must(ada.CloseSession(t.Context(), &api.CloseSessionRequest{Session: "work"}))
	for i, w := range wires {
		streams[i].rest()
		wantWords(t, <-calls[i], "the session is closed")
		w.list().want(404, "there is no session")
	}
	eventually(t, "its MCP sessions and goroutines are gone", func() bool { return r.user("ada").mcp.Len() == 0 && !running() })
	eventually(t, "its endpoint is collected", func() bool {
		runtime.GC()
		return endpoint.Value() == nil
	})
}
